"""Decode chosen frames, and as few others as is exact."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import av
from av.video import VideoFrame
from av.video.codeccontext import VideoCodecContext
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

from nlvideo.errors import VideoError
from nlvideo.video.file.container import decode_plainly, demux, open_video
from nlvideo.video.file.index import Codec, Index, checksum
from nlvideo.video.watchdog import heartbeat

# Yields the packets numbered from its first argument to its second; fewer if it loses its place.
PacketSource = Callable[[int, int], Iterator["av.Packet[Any]"]]
_NEAR = 64  # packets: demuxing this many is cheaper than a seek


def decode(path: Path, index: Index, numbers: Sequence[int]) -> Generator[VideoFrame]:
    """The frames with these rising numbers. Where seeking fails, a plain decode takes over."""
    done = 0
    if len(index.packets):
        with suppress(av.FFmpegError):  # if the file is at fault, the plain decode fails too
            for frame in _by_seeking(path, index, numbers):
                done += 1
                yield frame
    if done == len(numbers):
        return
    with closing(decode_plainly(path)) as frames:
        for number, frame in enumerate(frames):
            if number == numbers[done]:
                done += 1
                yield frame
                if done == len(numbers):
                    return
    raise VideoError(path, f"it is damaged: frame {numbers[done]} does not decode")


def _by_seeking(path: Path, index: Index, numbers: Sequence[int]) -> Iterator[VideoFrame]:
    """It ends early, rather than give a frame that may not be the next one wanted."""
    shown = index.shown[numbers].tolist()
    wanted, converter, done = set(shown), VideoReformatter(), 0
    opened = _from_file(path, index, index.codec) if index.codec else _from_container(path, index)
    with opened as (decoder, packets):
        if index.checksums is None:  # how damage is painted over depends on where decoding began
            decoder.options = {"err_detect": "explode"}
        for first, last in _runs(index.entries[numbers].tolist(), shown):
            # Containers flag keyframes that are none; only a decoded I-frame shows that it is one.
            entered = first == 0
            for frame in _decode_run(decoder, packets(first, last), first, wanted, index.skippable):
                entered |= frame.pts == first and frame.pict_type == PictureType.I
                if frame.is_corrupt and index.checksums is None:
                    return
                if frame.pts not in wanted:
                    continue
                if not entered or frame.pts != shown[done]:
                    return
                sums = index.checksums
                if sums is not None and checksum(frame, converter) != sums[numbers[done]]:
                    return
                wanted.remove(shown[done])
                done += 1
                yield frame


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
    wanted: set[int],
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
