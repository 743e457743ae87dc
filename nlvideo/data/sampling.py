"""Which frames and pixels make a clip. Clips are laid out in seconds, so rates do not matter."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nlvideo.clips import Clip, Views
from nlvideo.data.records import Video
from nlvideo.errors import VideoError
from nlvideo.video.picture import Window
from nlvideo.video.timeline import Display, Source, Timeline

Numbers = NDArray[np.intp]


class Part(NamedTuple):
    """The stretch of a timeline that clips are taken from."""

    first: int  # frames
    last: int
    earliest: float  # the times at which a clip's frames may lie
    latest: float
    interval: float

    @property
    def seconds(self) -> float:
        return self.latest - self.earliest + self.interval


def part_of(source: Source, video: Video) -> Part:
    timeline, start, end = source.timeline, video.start, video.end
    if video.in_frames:
        if start >= len(timeline):
            cause = f"its part starts at frame {start:.0f}, and it has {len(timeline)} frames"
            raise VideoError(source.name, cause)
        start = timeline.seconds_of(start)
        end = timeline.seconds_of(end)
    if start >= timeline.end:
        cause = f"its part starts at {start:g} s, after its end at {timeline.end:g} s"
        raise VideoError(source.name, cause)
    return part_between(timeline, start, end)


def part_between(timeline: Timeline, start: float, end: float) -> Part:
    times, interval = timeline.times, timeline.interval
    first, after = np.searchsorted(times, [start - 1e-6, end - 1e-6]).tolist()
    last = max(after - 1, 0)
    # A part that starts in a pause starts with the frame that is then on screen.
    in_a_pause = first > last or (first and times[first] - start > 1.5 * interval)
    first, earliest = (first - 1, start) if in_a_pause else (first, float(times[first]))
    latest = max(float(times[last]), earliest)
    if (closing := min(end, timeline.end) - interval) > latest + interval / 2:  # a held frame
        latest = closing
    return Part(first, last, earliest, latest, interval)


def clip_frames(timeline: Timeline, part: Part, clip: Clip, places: NDArray[np.float64]) -> Numbers:
    """Frame numbers (clips, T), for `places` (clips, 1 or T) from 0 to 1.

    A dense clip lies that far along the part; one that runs past the end repeats the last frame.
    With segments, each frame lies that far into its own equal share of the part.
    """
    steps = np.arange(clip.frames)
    if clip.sampling == "segments":
        seconds = part.earliest + (steps + places) / clip.frames * part.seconds - part.interval / 2
    else:
        starts = part.earliest + places[:, :1] * max(part.latest - part.earliest - clip.span, 0)
        seconds = starts + steps * clip.stride / clip.fps
    return timeline.frames_at(seconds).clip(part.first, part.last)


def even_places(clip: Clip, clips: int) -> NDArray[np.float64]:
    if clip.sampling == "segments" or clips == 1:
        return (np.arange(clips)[:, None] + 0.5) / clips
    return np.linspace(0, 1, clips)[:, None]


def training_window(display: Display, clip: Clip, random: np.random.Generator) -> Window:
    """The paper's scale jitter and random crop."""
    short_side = random.integers(
        clip.scaled_side, round(clip.scaled_side * clip.jitter), endpoint=True
    )
    size = display.scaled(int(short_side))
    top, left = (int(random.integers(side - clip.crop, endpoint=True)) for side in size)
    return Window(size, top, left, clip.crop, clip.crop)


def viewed_window(display: Display, clip: Clip, views: Views) -> Window:
    """The part of each frame that all of the views lie in."""
    side = views.scaled_side(clip)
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
