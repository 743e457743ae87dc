"""Build a video's index from its packets, and decode it only where they cannot be trusted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoFrame, VideoStream
from av.video.frame import PictureType
from numpy.typing import NDArray

from nlvideo.errors import VideoError
from nlvideo.video import mpeg4
from nlvideo.video.container import demux, open_video, require_size
from nlvideo.video.index import FRAME, PACKET, Codec, Display, Index

# In these, one packet with its own timestamp shows one frame.
_PREDICTABLE = {"h264", "hevc", "vp9", "libdav1d", "mpeg2video"}
# AV1 is missing from these: skipping changes its pixels.
_SKIPPABLE = {"h264", "hevc", "mpeg4"}
_SEEKABLE = _PREDICTABLE | {"vp8", "mpeg1video", "msmpeg4", "msmpeg4v2", "flv", "wmv1", "wmv2"}
_PROGRESSIVE = (0, 1)  # FFmpeg's field orders "unknown" and "progressive"
# These wrote faulty 4:4:4, which decodes only after the first packet has named the encoder.
_OLD_X264 = re.compile(rb"x264 - core (\d\d|1[0-4]\d|150)\b")


@dataclass
class _Packets:
    first: bytes = b""
    rows: list[tuple[int, int, int]] = field(default_factory=list)  # as PACKET
    pts: list[int | None] = field(default_factory=list)
    keys: list[int] = field(default_factory=list)
    hidden: list[int] = field(default_factory=list)  # cut by an edit list
    pictures: list[list[mpeg4.Picture]] = field(default_factory=list)
    new_headers: bool = False


@dataclass
class _Layout:
    order: Sequence[int]  # the packet of each frame
    entries: Sequence[int]  # empty if the video cannot be sought
    stamps: Sequence[int | None]  # of each frame
    first: VideoFrame | None = None  # kept where the video had to be decoded


def scan(path: Path) -> Index:
    with open_video(path) as (container, stream):
        context, avi = stream.codec_context, container.format.name == "avi"
        packets = _read_packets(container, stream)
        _require_whole(path, container, stream, packets)
        direct = context.name in _SKIPPABLE and (avi or "mp4" in container.format.name)
        direct = direct and _lies_in_file(path, packets)
        codec = _codec(stream)
        layout = None
        if direct and context.name == "mpeg4":
            layout = _by_picture_headers(packets, context.width * context.height)
        elif not avi:
            layout = _by_timestamps(packets, stream)
        first = _first_frame(stream, packets.first) if layout else None
        skippable = first is not None and context.name in _SKIPPABLE
        if layout is None or first is None:
            layout = _by_decoding(path, packets)
            first = layout.first
        if first is None:
            raise VideoError(path, "it has no frames")
        old_x264 = "444" in first.format.name and _OLD_X264.search(packets.first)
        seekable = len(layout.entries) and not packets.new_headers and not old_x264
        frames = np.zeros(len(layout.order), FRAME)
        frames["time"], interval = _times(layout.stamps, stream, sort=avi)
        if seekable:
            frames["packet"], frames["entry"] = layout.order, layout.entries
        return Index(
            frames=frames,
            packets=np.array(packets.rows if seekable else [], PACKET),
            interval=interval,
            display=_display(path, first, stream),
            codec=codec if direct else None,
            skippable=skippable,
        )


def _read_packets(container: InputContainer, stream: VideoStream) -> _Packets:
    found, is_mpeg4 = _Packets(), stream.codec_context.name == "mpeg4"
    for number, packet in enumerate(demux(container, stream)):
        pts, dts, position = packet.pts, packet.dts, packet.pos
        stamp = pts or 0 if dts is None else dts
        found.rows.append((-1 if position is None else position, stamp, packet.size))
        found.pts.append(pts)
        if not number:
            found.first = bytes(packet)
        if packet.is_keyframe:
            found.keys.append(number)
            found.new_headers |= packet.has_sidedata("new_extradata")
        if packet.is_discard:
            found.hidden.append(number)
        if is_mpeg4:
            found.pictures.append(mpeg4.split(number, bytes(packet)))
    return found


def _require_whole(
    path: Path, container: InputContainer, stream: VideoStream, packets: _Packets
) -> None:
    if not packets.rows:
        raise VideoError(path, "it has no frames")
    if "mp4" in container.format.name and len(stream.index_entries):
        last = stream.index_entries[-1]
        truncated = last.pos + last.size > path.stat().st_size
    elif container.format.name == "avi":
        with path.open("rb") as file:
            declared = int.from_bytes(file.read(8)[4:], "little")
        truncated = path.stat().st_size < declared < 0xFFFFFFFF  # the largest means "unknown"
    else:
        truncated = container.format.name.startswith("matroska") and _segment_is_cut(path)
    if truncated:
        raise VideoError(path, f"it is truncated after {len(packets.rows)} frames")


def _segment_is_cut(path: Path) -> bool:
    """Whether a Matroska file is shorter than its header says. Live recordings say nothing."""
    with path.open("rb") as file:
        segment = re.search(rb"\x18\x53\x80\x67\x01(.{7})", file.read(128), re.DOTALL)
    if segment is None or segment[1] == b"\xff" * 7:
        return False
    return segment.end() + int.from_bytes(segment[1]) > path.stat().st_size


def _lies_in_file(path: Path, packets: _Packets) -> bool:
    if min(packets.rows)[0] < 0:
        return False
    with path.open("rb") as file:
        file.seek(packets.rows[0][0])
        return file.read(len(packets.first)) == packets.first


def _by_timestamps(packets: _Packets, stream: VideoStream) -> _Layout | None:
    context = stream.codec_context
    if context.name not in _PREDICTABLE and not context.codec.intra_only:
        return None
    if None in packets.pts or packets.keys[:1] != [0] or context.field_order not in _PROGRESSIVE:
        return None
    pts, keys = np.array(packets.pts), np.array(packets.keys)
    order = np.argsort(pts, kind="stable")
    moved = np.abs(order - np.arange(len(pts))).max()
    if (
        (np.diff(pts[order]) == 0).any()
        or (np.diff(pts[keys]) < 0).any()
        or moved > 64  # the clock restarts midway
        or (context.has_b_frames and not moved and len(keys) < len(pts))  # decode times only
    ):
        return None
    order = order[~np.isin(order, packets.hidden)]
    if not len(order) or pts[order[0]] < pts[0]:  # frames that lean on a part that was cut off
        return None
    entries = keys[np.searchsorted(pts[keys], pts[order], side="right") - 1]
    return _Layout(order.tolist(), entries.tolist(), pts[order].tolist())


def _by_picture_headers(packets: _Packets, pixels: int) -> _Layout | None:
    """Also replaces the packets' rows by those of their pictures."""
    coded = None if packets.hidden else mpeg4.coded_pictures(packets.pictures, pixels)
    if coded is None:
        return None
    order = mpeg4.display_order(coded)
    stamps = sorted(packets.rows[picture.packet][1] for picture in coded)
    if any(picture.offset for picture in coded):  # packed pictures share their packet's time
        stamps = [stamp for _, stamp, _ in packets.rows[: len(coded)]]
    packets.rows = [(packets.rows[p.packet][0] + p.offset, 0, p.size) for p in coded]
    return _Layout(order, _entries(order, [coded[number].is_key for number in order]), stamps)


def _by_decoding(path: Path, packets: _Packets) -> _Layout:
    order, is_key, first, flagged = [], [], None, set(packets.keys)
    with open_video(path) as (container, stream):

        def record(frames: list[VideoFrame]) -> None:
            nonlocal first
            for frame in frames:
                first = first or frame
                order.append(-1 if frame.pts is None else frame.pts)
                is_key.append(frame.pts in flagged and frame.pict_type == PictureType.I)

        for number, packet in enumerate(demux(container, stream)):
            packet.pts = number  # the decoder hands it on to the packet's frame
            record(stream.decode(packet))
        record(stream.decode(None))
        context = stream.codec_context
        seekable = context.name in _SEEKABLE or context.codec.intra_only
        seekable |= context.name == "mpeg4" and all(len(p) == 1 for p in packets.pictures)
    if len(set(order)) < len(order) or not set(order) <= set(range(len(packets.pts))):
        return _Layout(order, [], [None] * len(order), first)
    entries = _entries(order, is_key) if seekable else []
    return _Layout(order, entries, [packets.pts[number] for number in order], first)


def _entries(order: Sequence[int], is_key: Sequence[bool]) -> list[int]:
    """For each frame, the last keyframe shown no later than it."""
    return np.maximum.accumulate(np.where(is_key, order, 0)).tolist()


def _times(
    stamps: Sequence[int | None], stream: VideoStream, *, sort: bool
) -> tuple[NDArray[np.float64], float]:
    """Rising seconds from 0, and their usual step. A missing or backward step is the usual one."""
    seconds = np.array(stamps, dtype=np.float64) * float(stream.time_base or 0)
    steps = np.diff(np.sort(seconds) if sort else seconds)
    forward = np.sort(steps[steps > 0])
    usual = forward[len(forward) // 2] if len(forward) else 1 / float(stream.guessed_rate or 25)
    return np.concatenate([[0], np.where(steps > 0, steps, usual).cumsum()]), float(usual)


def _first_frame(stream: VideoStream, data: bytes) -> VideoFrame | None:
    packet = av.Packet(len(data))  # a copy, which no edit list hides
    packet.update(data)
    context = stream.codec_context
    return next(iter(context.decode(packet) + context.decode(None)), None)


def _display(path: Path, frame: VideoFrame, stream: VideoStream) -> Display:
    aspect = float(stream.sample_aspect_ratio or 1)
    width, height = max(round(frame.width * aspect), 1), frame.height
    require_size(path, width, height)
    matrix = frame.side_data.get("DISPLAYMATRIX")
    # A stored (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.asarray(matrix).view(np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
    if abs(b) > abs(a):
        return Display(height=width, width=height, transposed=True, mirror_y=b < 0, mirror_x=c < 0)
    return Display(height=height, width=width, mirror_y=d < 0, mirror_x=a < 0)


def _codec(stream: VideoStream) -> Codec:
    context = stream.codec_context
    return Codec(
        name=context.name,
        extradata=(context.extradata or b"").hex(),
        tag=context.codec_tag if context.name == "mpeg4" else "",  # selects encoders' workarounds
        width=context.width,
        height=context.height,
        reorder_depth=context.reorder_depth,
        colorspace=context.colorspace,
        color_range=context.color_range,
    )
