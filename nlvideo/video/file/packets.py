"""One pass over a stream's packets, and what their headers prove about it."""

from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from av.container import InputContainer
from av.video import VideoStream

from nlvideo.video.file import h264, hevc, mpeg4
from nlvideo.video.file.bitstream import Unproven, units_of
from nlvideo.video.file.container import demux
from nlvideo.video.file.index import Order

_WITH_UNITS = {"h264": h264, "hevc": hevc}
# In these, each packet shows one frame, in order, and a keyframe owes nothing to earlier packets.
_IN_ORDER = {"vp9", "mjpeg", "prores", "dnxhd", "dvvideo", "rawvideo"}


@dataclass
class Packets:
    first: bytes = b""
    rows: list[tuple[int, int, int]] = field(default_factory=list)  # as PACKET
    pts: list[int | None] = field(default_factory=list)
    keys: list[int] = field(default_factory=list)  # as the container flags them
    hidden: set[int] = field(default_factory=set)  # cut by an edit list
    headers: list[Any] = field(default_factory=list)  # as the codec's own module reads them
    changes_settings: bool = False
    last_duration: int = 0


def read_packets(container: InputContainer, stream: VideoStream) -> Packets:
    found, context = Packets(), stream.codec_context
    codec = _WITH_UNITS.get(context.name)
    is_mpeg4 = context.name == "mpeg4"
    length_size = codec.length_size(context.extradata or b"") if codec else 0
    for number, packet in enumerate(demux(container, stream)):
        pts, dts, position = packet.pts, packet.dts, packet.pos
        stamp = pts or 0 if dts is None else dts
        found.rows.append((-1 if position is None else position, stamp, packet.size))
        found.pts.append(pts)
        if not number:
            found.first = bytes(packet)
        if packet.is_keyframe:
            found.keys.append(number)
            found.changes_settings |= packet.has_sidedata("new_extradata")
            found.changes_settings |= packet.has_sidedata("palette")
        if packet.is_discard:
            found.hidden.add(number)
        if codec:
            found.headers.append(units_of(bytes(packet), length_size))
        elif is_mpeg4:
            found.headers.append(mpeg4.split(number, bytes(packet)))
    if found.rows:
        found.last_duration = packet.duration or 0
    return found


def prove_by_timestamps(packets: Packets, stream: VideoStream) -> Order:
    """The order of a stream whose headers and timestamps tell the same story."""
    context = stream.codec_context
    if packets.changes_settings or None in packets.pts or packets.keys[:1] != [0]:
        raise Unproven
    if codec := _WITH_UNITS.get(context.name):
        order = codec.prove(context.extradata or b"", packets.first, packets.headers)
    elif context.name in _IN_ORDER and context.pix_fmt != "pal8":
        order = Order(list(range(len(packets.rows))), packets.keys)
    else:
        raise Unproven
    rising = (np.diff(np.array(packets.pts)[order.shown]) > 0).all()
    # Frames before the first keyframe lean on a part that was cut off.
    if not rising or order.shown[0] != 0 or not set(packets.keys) <= set(order.keys):
        raise Unproven
    return order._replace(keys=packets.keys)


def prove_by_pictures(packets: Packets, stream: VideoStream) -> tuple[Packets, Order]:
    """For MPEG-4. The packets that it returns hold one picture each."""
    context = stream.codec_context
    if packets.hidden or packets.changes_settings:
        raise Unproven
    pixels, rows = context.width * context.height, packets.rows
    coded, order = mpeg4.prove(context.extradata or b"", packets.headers, pixels)
    # AVI has only the times of decoding, which are those of display in another order.
    times = [row[1] for row in rows] if None in packets.pts else cast(list[int], packets.pts)
    if any(picture.offset for picture in coded):  # packed pictures share their packet's time
        stamps = [stamp for _, stamp, _ in rows[: len(coded)]]
    else:
        stamps = sorted(times[picture.packet] for picture in coded)
    pts: list[int | None] = [None] * len(coded)
    for number, stamp in zip(order.shown, stamps, strict=True):
        pts[number] = stamp
    pictures = [(rows[p.packet][0] + p.offset, 0, p.size) for p in coded]
    return Packets(packets.first, pictures, pts, last_duration=packets.last_duration), order
