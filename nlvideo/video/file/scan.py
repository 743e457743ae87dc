"""Build a file's timeline and index: from its headers if they suffice, and else by decoding it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoFrame, VideoStream
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from nlvideo.errors import VideoError, counted
from nlvideo.video.file.bitstream import Unproven
from nlvideo.video.file.clock import player_clock
from nlvideo.video.file.container import decode_plainly, open_video
from nlvideo.video.file.index import PACKET, Codec, Index, Order, checksum
from nlvideo.video.file.packets import Packets, prove_by_pictures, prove_by_timestamps, read_packets
from nlvideo.video.file.truncation import is_cut_short
from nlvideo.video.picture import require_size
from nlvideo.video.timeline import Display, Timeline

_SELF_CONTAINED = {"h264", "hevc", "mpeg4"}  # their decoders need nothing from the container
_TOLERATED_LOSS = 0.01  # the share of packets that the decoder may refuse within a usable video


@dataclass
class _Layout:
    packets: Packets
    order: Order
    stamps: Sequence[int | None]  # of each frame
    display: Display
    checksums: NDArray[np.uint32] | None = None
    flaw: str | None = None


def scan(path: Path, fps: float | None = None) -> tuple[Timeline, Index]:
    with open_video(path) as (container, stream):
        packets = read_packets(container, stream)
        if not packets.rows:
            raise VideoError(path, "it has no frames")
        codec = _codec(stream) if _lies_in_file(path, container, stream, packets) else None
        cut_short = is_cut_short(path, container, stream)
        layout = None
        if not cut_short:
            with suppress(Unproven, av.FFmpegError):
                layout = _from_headers(path, packets, stream, direct=codec is not None)
        layout = layout or _from_decoding(path, packets, stream, cut_short)
        clock = player_clock(container, stream, layout.stamps, packets.last_duration, fps)
    timeline = Timeline(**clock._asdict(), display=layout.display, flaw=layout.flaw)
    return timeline, _index(layout, codec)


def _from_headers(path: Path, packets: Packets, stream: VideoStream, *, direct: bool) -> _Layout:
    context = stream.codec_context
    if direct and context.name == "mpeg4":
        packets, order = prove_by_pictures(packets, stream)
    else:
        order = prove_by_timestamps(packets, stream)
    first = av.Packet(len(packets.first))  # a copy, which no edit list hides
    first.update(packets.first)
    frames = context.decode(first) + context.decode(None)
    stamps = [packets.pts[number] for number in order.shown if number not in packets.hidden]
    if not frames or not stamps:
        raise Unproven
    return _Layout(packets, order, stamps, _display(path, frames[0], stream))


def _from_decoding(path: Path, packets: Packets, stream: VideoStream, cut_short: bool) -> _Layout:
    shown, keys, checksums, rejected = [], [], [], list[int]()
    flagged = set(packets.keys)
    converter = VideoReformatter()
    display = None
    for frame in decode_plainly(path, rejected):
        display = display or _display(path, frame, stream)
        require_size(path, frame.width, frame.height)
        shown.append(-1 if frame.pts is None else frame.pts)
        checksums.append(checksum(frame, converter))
        if frame.pts in flagged and frame.pict_type == PictureType.I:
            keys.append(shown[-1])
    if display is None:
        raise VideoError(path, "it is damaged: none of its frames decodes")
    count = len(packets.rows)
    flaw = _flaw(path, packets, shown, rejected, cut_short)
    if len(set(shown)) == len(shown) and 0 <= min(shown) <= max(shown) < count:
        stamps = [packets.pts[number] for number in shown]
        order = Order(shown, keys)
    else:  # frames cannot be told by their packets, so there is nothing to seek to
        stamps, order = [None] * len(shown), Order([], [])
    packets.hidden = set()  # the decoder has left them out already
    return _Layout(packets, order, stamps, display, np.array(checksums, np.uint32), flaw)


def _flaw(
    path: Path, packets: Packets, shown: list[int], rejected: list[int], cut_short: bool
) -> str | None:
    """What is wrong with a video that is still usable. One that is not is refused."""
    count, first = len(packets.rows), min(shown)
    lost = sum(first < number < count - 1 for number in rejected)
    if lost > max(_TOLERATED_LOSS * count, 1):
        raise VideoError(path, f"it is damaged: {lost} of its {count} frames do not decode")
    if cut_short or count - 1 in rejected:
        cause = "it was cut short"
    elif lost:
        cause = f"{counted(lost, 'damaged frame')} in it cannot be shown"
    elif packets.keys[:1] != [0] and first > 0:
        cause = "it starts between keyframes"
    else:
        return None
    return f"{cause}; {len(shown):,} frames are usable"


def _index(layout: _Layout, codec: Codec | None) -> Index:
    shown = np.array(layout.order.shown, np.int32)
    packets = layout.packets
    # Each frame is decoded from the last keyframe that is shown no later than it.
    entries = np.maximum.accumulate(np.where(np.isin(shown, layout.order.keys), shown, 0))
    visible = ~np.isin(shown, list(packets.hidden))
    rows = np.array(packets.rows if len(shown) else [], PACKET)
    if not codec:  # packets that share a position cannot be found by it, and are counted instead
        shared = np.diff(rows["position"]) == 0
        rows["position"][1:][shared] = rows["position"][:-1][shared] = -1
    return Index(
        packets=rows,
        shown=shown[visible],
        entries=entries[visible],
        codec=codec,
        skippable=layout.order.skippable,
        checksums=layout.checksums,
    )


def _lies_in_file(
    path: Path, container: InputContainer, stream: VideoStream, packets: Packets
) -> bool:
    """Whether packets can be read by their offsets, without the container."""
    stored_whole = container.format.name == "avi" or "mp4" in container.format.name
    if not stored_whole or stream.codec_context.name not in _SELF_CONTAINED:
        return False
    if packets.changes_settings or min(packets.rows)[0] < 0:
        return False
    with path.open("rb") as file:
        file.seek(packets.rows[0][0])
        return file.read(len(packets.first)) == packets.first


def _display(path: Path, frame: VideoFrame, stream: VideoStream) -> Display:
    aspect = float(stream.sample_aspect_ratio or 1)
    width = max(round(frame.width * aspect), 1)
    height = frame.height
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
