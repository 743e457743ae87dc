"""The long cycle of multigrid training (Wu et al., 2020): small clips first, the full size last.

The batch keeps its size, so that the order of the videos and the learning rate need no change.
"""

from dataclasses import replace

from nlvideo.clips import Clip

# Until this share of the run, a clip has a fraction of the frames and of each side.
_PHASES = (0.35, 1 / 4, 0.5**0.5), (0.6, 1 / 2, 0.5**0.5), (0.8, 1 / 2, 1.0)


def clip_at(clip: Clip, step: int, steps: int) -> Clip:
    for until, of_frames, of_side in _PHASES:
        if step + 1 <= until * steps:
            return _shrunk(clip, of_frames, of_side)
    return clip


def every_clip(clip: Clip) -> list[Clip]:
    return [_shrunk(clip, of_frames, of_side) for _, of_frames, of_side in _PHASES]


def _shrunk(clip: Clip, of_frames: float, of_side: float) -> Clip:
    """It spans the same time and the same part of the picture, more coarsely."""
    frames = max(round(clip.frames * of_frames), 1)
    crop = clip.crop if of_side == 1 else min(max(8 * round(clip.crop * of_side / 8), 8), clip.crop)
    stride = round(clip.stride * clip.frames / frames)
    short_side = round(clip.scaled_side * crop / clip.crop)
    return replace(clip, frames=frames, stride=stride, crop=crop, short_side=short_side)
