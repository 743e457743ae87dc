"""When each frame of a video is on screen, and how it is shown, wherever the frames are kept."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from av.video import VideoFrame
from numpy.typing import NDArray

ASSUMED_FPS = 30.0  # of frames that come without a rate


@dataclass(frozen=True, kw_only=True)
class Display:
    """How stored frames are shown: transposed, then mirrored, then scaled to this size."""

    height: int
    width: int
    transposed: bool = False
    mirror_y: bool = False
    mirror_x: bool = False

    def scaled(self, short_side: int) -> tuple[int, int]:
        factor = short_side / min(self.height, self.width)
        return round(self.height * factor), round(self.width * factor)


@dataclass(frozen=True, kw_only=True, eq=False)
class Timeline:
    times: NDArray[np.float64]  # seconds on a player's clock; the first need not be 0
    end: float  # when the last frame leaves the screen
    interval: float  # the usual seconds between frames
    display: Display
    flaw: str | None = None  # what a user should know about a video that is nevertheless usable

    @classmethod
    def steady(cls, numbers: range, fps: float, display: Display) -> Self:
        times = np.arange(numbers.start, numbers.stop) / fps
        return cls(times=times, end=numbers.stop / fps, interval=1 / fps, display=display)

    def __len__(self) -> int:
        return len(self.times)

    def seconds_of(self, number: float) -> float:
        """When a frame appears. Any number after the last frame's gives the end."""
        return float(self.times[int(number)]) if number < len(self) else self.end

    def frames_at(self, seconds: NDArray[np.float64]) -> NDArray[np.intp]:
        """The nearest frames at a steady rate, and the frames on screen during a pause."""
        after = np.searchsorted(self.times, seconds + 0.49 * self.interval, side="right")
        return np.maximum(after - 1, 0)


class Source(Protocol):
    """Somewhere that frames come from: a file, a folder of pictures, or memory."""

    @property
    def name(self) -> Path | str: ...

    @property
    def timeline(self) -> Timeline: ...

    def frames(self, numbers: Sequence[int]) -> Generator[VideoFrame]:
        """The frames with these rising numbers, each decoded only when it is asked for."""
