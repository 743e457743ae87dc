"""Decode chosen frames, and as few others as is exact."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, cast

import av
from av.video import VideoFrame
from av.video.codeccontext import VideoCodecContext
from av.video.frame import PictureType

from nlvideo.errors import VideoError
from nlvideo.video.container import decode_all, demux, open_video
from nlvideo.video.index import Codec, Index
from nlvideo.video.watchdog import heartbeat

# Yields the packets numbered from its first argument to its second; fewer if it loses its place.
PacketSource = Callable[[int, int], Iterator["av.Packet[Any]"]]
_NEAR = 64  # packets: demuxing this many is cheaper than a seek


def decode(path: Path, index: Index, numbers: Sequence[int]) -> Iterator[tuple[int, VideoFrame]]:
    """Yield each of the frames `numbers` once, with its number.

    A frame that seeking fails to bring is fetched by decoding from the start, never substituted.
    """
    missing = set(numbers)
    if len(index.packets):
        try:
            for number, frame in decode_by_seeking(path, index, sorted(missing)):
                missing.remove(number)
                yield number, frame
        except av.FFmpegError:
            pass  # if the file is at fault, the plain decode below fails too
    if not missing:
        return
    with closing(decode_all(path)) as frames:
        for number, frame in enumerate(frames):
            if number in missing:
                missing.remove(number)
                yield number, frame
                if not missing:
                    return
    raise VideoError(path, f"it is damaged: frame {min(missing)} of {len(index)} does not decode")


def decode_by_seeking(
    path: Path, index: Index, numbers: list[int]
) -> Iterator[tuple[int, VideoFrame]]:
    rows = index.frames[numbers]
    wanted = dict(zip(rows["packet"].tolist(), numbers, strict=True))
    opened = _from_file(path, index, index.codec) if index.codec else _from_container(path, index)
    with opened as (decoder, packets):
        for first, last in _runs(rows["entry"].tolist(), rows["packet"].tolist()):
            # Containers flag keyframes that are none; only a decoded I-frame proves one.
            proven = first == 0
            for frame in _decode_run(decoder, packets(first, last), first, wanted, index.skippable):
                proven |= frame.pts == first and frame.pict_type == PictureType.I
                if proven and frame.pts in wanted:
                    yield wanted.pop(frame.pts), frame


def _runs(entries: list[int], packets: list[int]) -> list[tuple[int, int]]:
    """The stretches of packets to decode, each from a keyframe to its last wanted packet."""
    runs: list[tuple[int, int]] = []
    for entry, packet in sorted(zip(entries, packets, strict=True)):
        if runs and entry <= runs[-1][1] + 1:
            runs[-1] = runs[-1][0], max(runs[-1][1], packet)
        else:
            runs.append((entry, packet))
    return runs


def _decode_run(
    decoder: VideoCodecContext,
    packets: Iterator["av.Packet[Any]"],
    first: int,
    wanted: dict[int, int],
    skippable: bool,
) -> Iterator[VideoFrame]:
    for number, packet in enumerate(packets, start=first):
        packet.pts = number  # the decoder hands it on to the packet's frame
        if skippable:
            decoder.skip_frame = "DEFAULT" if number in wanted or number == first else "NONREF"
        yield from decoder.decode(packet)
    yield from decoder.decode(None)
    decoder.flush_buffers()


@contextmanager
def _from_file(
    path: Path, index: Index, codec: Codec
) -> Iterator[tuple[VideoCodecContext, PacketSource]]:
    """Read packets by their offsets: opening the container costs more than a short clip does."""
    decoder = cast(VideoCodecContext, av.CodecContext.create(codec.name, "r"))
    decoder.thread_count = 1
    decoder.extradata = bytes.fromhex(codec.extradata) or None
    decoder.width, decoder.height = codec.width, codec.height
    decoder.reorder_depth = codec.reorder_depth
    decoder.colorspace, decoder.color_range = codec.colorspace, codec.color_range
    if codec.tag:
        decoder.codec_tag = codec.tag

    def packets(first: int, last: int) -> Iterator["av.Packet[Any]"]:
        for position, _, size in index.packets[first : last + 1].tolist():
            packet = av.Packet(size)  # with the padding decoders need
            if os.preadv(file.fileno(), [packet], position) < size:
                return
            yield packet
            heartbeat()

    with path.open("rb", buffering=0) as file:
        yield decoder, packets


@contextmanager
def _from_container(path: Path, index: Index) -> Iterator[tuple[VideoCodecContext, PacketSource]]:
    with open_video(path) as (container, stream):
        source, upcoming = demux(container, stream), 0

        def packets(first: int, last: int) -> Iterator["av.Packet[Any]"]:
            nonlocal source, upcoming
            position, stamp, size = index.packets[first].tolist()
            if position < 0 or first - upcoming < _NEAR:
                passing = zip(range(upcoming, first + 1), source, strict=False)
                packet = next((p for number, p in passing if number == first), None)
            else:
                container.seek(stamp, stream=stream)
                source = demux(container, stream)
                packet = next((p for p in source if (p.pos or 0) >= position), None)
            upcoming = last + 1
            if packet is None or packet.size != size or (position >= 0 and packet.pos != position):
                return
            yield packet
            sizes = index.packets["size"][first + 1 : last + 1].tolist()
            for size, packet in zip(sizes, source, strict=False):
                if packet.size != size:
                    return
                yield packet

        yield stream.codec_context, packets
