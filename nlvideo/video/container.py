"""Open a file's main video stream, and nothing else."""

import os
import stat
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video import VideoFrame, VideoStream

from nlvideo.clips import MAX_SIDE
from nlvideo.errors import VideoError
from nlvideo.video.watchdog import heartbeat

_ENDINGS = (
    "3g2 3gp asf avi divx dv f4v flv gif h264 hevc ivf m2ts m2v m4v mkv mov mp4 mpeg mpg mts mxf "
    "nut ogv qt rm rmvb ts vob webm wmv y4m"
)
SUFFIXES = frozenset(f".{ending}" for ending in _ENDINGS.split())
# Playlists, concat lists and image patterns are left out: they name other files and addresses.
_OPTIONS = {
    "format_whitelist": "asf,avi,dv,flv,gif,h264,hevc,ivf,m4v,matroska,mov,mpeg,mpegts,mpegvideo,"
    "mxf,nut,ogg,rm,yuv4mpegpipe",
    "protocol_whitelist": "file",
}


@contextmanager
def media_errors(path: Path) -> Iterator[None]:
    """Blame the file for what FFmpeg and the file system refuse, and for nothing else."""
    try:
        yield
    except av.FFmpegError as error:
        raise VideoError(path, f"it is damaged or not a video ({error.strerror})") from error
    except OSError as error:
        raise VideoError(path, str(error.strerror).lower()) from error


def file_status(path: Path) -> os.stat_result:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise VideoError(path, "it is not a regular file")
    if not status.st_size:
        raise VideoError(path, "it is empty")
    return status


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    file_status(path)
    # PyAV 19 decodes tags leniently by itself, and dropped the argument.
    lenient = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
    address = f"file:{path.absolute()}"
    with av.open(address, "r", container_options=_OPTIONS, **lenient) as container:  # type: ignore[call-overload]
        stream = container.streams.best("video")
        if not isinstance(stream, VideoStream) or stream.disposition & Disposition.attached_pic:
            raise VideoError(path, "it has no video stream")
        if stream.codec_context is None:
            raise VideoError(path, "PyAV has no decoder for its codec")
        require_size(path, stream.codec_context.width, stream.codec_context.height)
        # Decoder threads hang in forked workers, and workers already fill the cores.
        stream.codec_context.thread_count = 1
        yield container, stream


def demux(container: InputContainer, stream: VideoStream) -> Iterator["av.Packet[VideoStream]"]:
    """The stream's packets that hold data."""
    for other in container.streams:
        if other.index != stream.index:
            other.discard = Discard.all
    for packet in container.demux(stream):
        heartbeat()
        if packet.size:
            yield packet


def decode_all(path: Path, *, strict: bool = False) -> Generator[VideoFrame]:
    """Every frame in display order: the definition of frame numbers.

    `strict` refuses the damage that a decoder would otherwise paint over.
    """
    with open_video(path) as (container, stream):
        if strict:
            stream.codec_context.options = {"err_detect": "explode"}
        for packet in demux(container, stream):
            yield from stream.decode(packet)
        yield from stream.decode(None)


def require_size(path: Path, width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise VideoError(
            path, f"its frames are {width}x{height}, over the limit of {MAX_SIDE} px; scale it down"
        )
