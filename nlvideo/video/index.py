"""What is known of a video without decoding it: its frames, their packets, and their shape."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# A row a frame, in display order. `entry` is the packet that decoding must start from.
FRAME = np.dtype([("time", "<f8"), ("packet", "<i4"), ("entry", "<i4")], align=True)
# A row a packet, in file order. `stamp` is what to ask the container to seek to.
PACKET = np.dtype([("position", "<i8"), ("stamp", "<i8"), ("size", "<i4")])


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


@dataclass(frozen=True, kw_only=True)
class Codec:
    """What a decoder needs to work without the container."""

    name: str
    extradata: str  # hexadecimal
    tag: str
    width: int
    height: int
    reorder_depth: int
    colorspace: int
    color_range: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Index:
    frames: NDArray[np.void]  # FRAME; the first is at time 0, in seconds
    packets: NDArray[np.void]  # PACKET; empty when only a decode from the start is exact
    interval: float  # the usual seconds between frames
    display: Display
    codec: Codec | None  # set when packets can be read straight from the file
    skippable: bool  # whether leaving out unreferenced frames is exact
    prepared: bool = False

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def times(self) -> NDArray[np.float64]:
        return self.frames["time"]

    @property
    def duration(self) -> float:
        return float(self.times[-1]) + self.interval

    def frames_at(self, seconds: NDArray[np.float64]) -> NDArray[np.intp]:
        """The nearest frames at a steady rate, and the frames on screen during a pause."""
        after = np.searchsorted(self.times, seconds + 0.49 * self.interval, side="right")
        return np.maximum(after - 1, 0)
