"""Open a file's main video stream and nothing else, and decode it plainly."""

import stat
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video import VideoFrame, VideoStream

from nlvideo.errors import VideoError
from nlvideo.video.picture import require_size
from nlvideo.video.watchdog import heartbeat

RAW_SUFFIXES = frozenset({".264", ".265", ".avc", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg"})
_ENDINGS = (
    "3g2 3gp asf avi dav divx dv f4v flv gif ivf m1v m2p m2t m2ts m2v m4v mkv mod mov mp4 mpe mpeg "
    "mpg mpv mts mxf nut ogm ogv qt rm rmvb tod ts vob webm wmv wtv y4m"
)
SUFFIXES = RAW_SUFFIXES | {f".{ending}" for ending in _ENDINGS.split()}
# Playlists, concat lists and image patterns are left out: they name other files and addresses.
_OPTIONS = {
    "format_whitelist": "asf,avi,dhav,dv,flv,gif,h264,hevc,ivf,jpeg_pipe,m4v,matroska,mjpeg,mov,"
    "mpeg,mpegts,mpegvideo,mxf,nut,ogg,rm,wtv,yuv4mpegpipe",
    "protocol_whitelist": "file",
}


@contextmanager
def media_errors(name: Path | str) -> Iterator[None]:
    """Blame the video for what FFmpeg and the file system refuse, and for nothing else."""
    try:
        yield
    except av.FFmpegError as error:
        raise VideoError(name, f"it is damaged or not a video ({error.strerror})") from error
    except OSError as error:
        raise VideoError(name, str(error.strerror).lower()) from error


def require_file(path: Path) -> None:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise VideoError(path, "it is not a regular file")
    if not status.st_size:
        raise VideoError(path, "it is empty")


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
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


def decode_plainly(path: Path, rejected: list[int] | None = None) -> Generator[VideoFrame]:
    """Every frame in display order, with its packet's number as its `pts`.

    This defines the frames and their numbers. Like a player, it passes over the packets that the
    decoder refuses, and it adds their numbers to `rejected`.
    """
    with open_video(path) as (container, stream):
        for number, packet in enumerate(demux(container, stream)):
            packet.pts = number
            try:
                yield from stream.decode(packet)
            except av.FFmpegError:
                if rejected is not None:
                    rejected.append(number)
        yield from stream.decode(None)
