"""Write MP4 files: pictures from memory, and copies in the profile that decodes fastest."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.video import VideoFrame
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from nlvideo.errors import VideoError
from nlvideo.files import replacing
from nlvideo.video.container import decode_all, media_errors, require_size
from nlvideo.video.index import Index
from nlvideo.video.picture import Pixels, planes, upright
from nlvideo.video.read import index_of
from nlvideo.video.scan import scan
from nlvideo.video.trailer import append_index

# Short groups; runs of seven B-frames that nothing refers to, so a reader can skip them; and none
# of the tools that are slow to decode.
_FAST_PROFILE = (
    "keyint=33:scenecut=0:bframes=7:b-adapt=0:b-pyramid=none:cabac=0:no-deblock=1:"
    "weightb=0:weightp=0"
)
_TICK = Fraction(1, 120_000)  # seconds; exact for 24, 25, 30, 60 and their NTSC rates


def write_pictures(path: Path, pictures: Iterable[Pixels], fps: float) -> None:
    """Encode RGB pictures of one even size."""

    def frames() -> Iterator[VideoFrame]:
        converter = VideoReformatter()
        for number, picture in enumerate(pictures):
            frame = VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
            frame = _to_yuv(converter, frame, frame.height, frame.width)
            frame.pts = round(number / fps / _TICK)
            yield frame

    with replacing(path) as partial:
        _encode(partial, frames(), 1 / fps)


def write_fast_copy(source: Path, target: Path, short_side: int) -> None:
    """Copy a video's frames and timing: upright, in square pixels, no larger than `short_side`."""
    index = index_of(source)
    with replacing(target) as partial:
        _encode(partial, _upright_frames(source, index, short_side), index.interval)
        append_index(partial, scan(partial))


def _upright_frames(path: Path, index: Index, short_side: int) -> Iterator[VideoFrame]:
    display = index.display
    size = display.scaled(min(short_side, display.height, display.width))
    height, width = (side + side % 2 for side in (size[::-1] if display.transposed else size))
    ticks = np.round(index.times / float(_TICK)).astype(int).tolist()
    converter, count, previous = VideoReformatter(), 0, -1
    with media_errors(path):
        for count, frame in enumerate(decode_all(path), start=1):
            if count > len(ticks):
                break
            require_size(path, frame.width, frame.height)
            frame = _to_yuv(converter, frame, height, width)
            matrix = frame.colorspace
            stacked = [upright(plane, display).ravel() for plane in planes(frame)]
            rows = np.concatenate(stacked).reshape(-1, height if display.transposed else width)
            frame = VideoFrame.from_ndarray(rows, "yuv420p")
            frame.colorspace = matrix
            frame.pts = previous = max(ticks[count - 1], previous + 1)
            yield frame
    if count != len(ticks):
        raise VideoError(path, f"it is damaged: its {len(ticks)} frames do not all decode")


def _to_yuv(converter: VideoReformatter, frame: VideoFrame, height: int, width: int) -> VideoFrame:
    """Limited-range 4:2:0. YUV keeps its matrix: swscale's conversion darkens by three levels."""
    return converter.reformat(
        frame,
        width,
        height,
        "yuv420p",
        dst_colorspace=Colorspace.ITU601 if frame.format.is_rgb or not frame.colorspace else None,
        dst_color_range=ColorRange.MPEG,
        interpolation=Interpolation.BICUBIC,
        threads=1,
    )


def _encode(path: Path, frames: Iterator[VideoFrame], interval: float) -> None:
    first = next(frames)
    options = {"preset": "faster", "crf": "20", "x264-params": _FAST_PROFILE}
    with av.open(f"file:{path}", "w", "mp4", options={"movflags": "+faststart"}) as container:
        rate = Fraction(1 / interval).limit_denominator(1001) or Fraction(1, 1001)
        stream = container.add_stream("libx264", rate, options)
        stream.time_base, encoder = _TICK, stream.codec_context
        encoder.width, encoder.height = first.width, first.height
        encoder.time_base, encoder.thread_count = _TICK, 1
        encoder.colorspace, encoder.color_range = first.colorspace, ColorRange.MPEG
        for frame in chain([first], frames, [None]):
            if frame is not None:
                # x264 would otherwise copy the source's frame types, and lose the profile.
                frame.time_base, frame.pict_type = _TICK, PictureType.NONE
            for packet in stream.encode(frame):
                packet.duration = round(interval / _TICK)
                container.mux(packet)
