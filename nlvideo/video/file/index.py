"""Where the packets of a file's frames are, and what is needed to decode only some of them."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from av.video import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from nlvideo.video.picture import make_convertible

# A row for each packet, in file order. `stamp` is what to ask the container to seek to.
PACKET = np.dtype([("position", "<i8"), ("stamp", "<i8"), ("size", "<i4")])


class Order(NamedTuple):
    """What a stream's headers prove about it."""

    shown: list[int]  # the packet of each frame, in display order
    keys: list[int]  # the packets from which decoding can start
    skippable: bool = False  # whether leaving out unreferenced frames is exact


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
    packets: NDArray[np.void]  # PACKET; empty if only a decode from the start will do
    shown: NDArray[np.int32]  # each frame's packet
    entries: NDArray[np.int32]  # the packet from which each frame's decoding starts
    codec: Codec | None  # set if packets can be read straight from the file
    skippable: bool = False
    checksums: NDArray[np.uint32] | None = None  # of each frame, if the headers proved nothing

    @property
    def bytes(self) -> int:
        return self.packets.nbytes + 3 * self.shown.nbytes


def checksum(frame: VideoFrame, converter: VideoReformatter) -> int:
    """Of the picture in RGB, so that it covers the palette and the colour tags too."""
    make_convertible(frame)
    picture = converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
    return zlib.crc32(np.ascontiguousarray(picture).data)
