"""Which frames and pixels make a clip. Clips are laid out in seconds, so rates do not matter."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nlvideo.clips import Clip, Views
from nlvideo.data.records import Video
from nlvideo.errors import VideoError
from nlvideo.video.index import Display, Index
from nlvideo.video.picture import Window

Numbers = NDArray[np.intp]


def frame_range(path: Path, index: Index, video: Video) -> tuple[int, int]:
    """The first and last frame of the part that `video` means."""
    if video.start >= index.duration:
        raise VideoError(
            path, f"its part starts at {video.start:g} s, after its end at {index.duration:g} s"
        )
    first, after = np.searchsorted(index.times, np.array([video.start, video.end]) - 1e-6).tolist()
    return min(first, after - 1), after - 1


def clip_frames(
    index: Index, bounds: tuple[int, int], clip: Clip, places: NDArray[np.float64]
) -> Numbers:
    """Frame numbers (clips, T), for `places` (clips, 1 or T) from 0 to 1.

    A dense clip lies that far along the video; one that runs past the end repeats the last frame.
    With segments, each frame lies that far into its own equal share of the video.
    """
    first, last = index.times[list(bounds)]
    steps = np.arange(clip.frames)
    if clip.sampling == "segments":
        length = last - first + index.interval
        seconds = first + (steps + places) / clip.frames * length - index.interval / 2
    else:
        starts = first + places[:, :1] * max(last - first - clip.span, 0)
        seconds = starts + steps * clip.stride / clip.fps
    return index.frames_at(seconds).clip(*bounds)


def even_places(clip: Clip, clips: int) -> NDArray[np.float64]:
    if clip.sampling == "segments" or clips == 1:
        return (np.arange(clips)[:, None] + 0.5) / clips
    return np.linspace(0, 1, clips)[:, None]


def training_window(display: Display, clip: Clip, random: np.random.Generator) -> Window:
    """The paper's scale jitter and random crop."""
    short_side = random.integers(clip.scale, round(clip.scale * clip.jitter), endpoint=True)
    size = display.scaled(int(short_side))
    top, left = (int(random.integers(side - clip.crop, endpoint=True)) for side in size)
    return Window(size, top, left, clip.crop, clip.crop)


def viewed_window(display: Display, clip: Clip, views: Views) -> Window:
    """The part of each frame that all of the views lie in."""
    side = views.scale(clip)
    longest = {"full": 2 * side, 3: 3 * side, 1: clip.crop}[views.crops]
    return Window.centred(display.scaled(side), longest, longest)


def crop_slices(height: int, width: int, views: Views) -> list[tuple[slice, slice]]:
    """The views within the test window: itself, or squares at both ends and the middle."""
    side = min(height, width)
    if views.crops != 3 or height == width:
        return [(slice(None), slice(None))]
    slack = max(height, width) - side
    spans = [slice(start, start + side) for start in (0, slack // 2, slack)]
    return [(span, slice(None)) if height > width else (slice(None), span) for span in spans]
