"""Write MP4 files: pictures from memory, and copies in the profile that decodes fastest."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video import VideoFrame
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from nlvideo.files import replacing
from nlvideo.video.arrays import as_frame
from nlvideo.video.file.container import media_errors
from nlvideo.video.file.scan import scan
from nlvideo.video.file.trailer import Trailer, append_trailer
from nlvideo.video.picture import Pixels, make_convertible, planes, upright
from nlvideo.video.timeline import Source, Timeline

# Short groups; runs of seven B-frames that nothing refers to, so a reader can skip them; and none
# of the tools that are slow to decode. Without the last setting, x264's AVX-512 code writes other
# bytes each time.
_FAST_PROFILE = (
    "keyint=33:scenecut=0:bframes=7:b-adapt=0:b-pyramid=none:cabac=0:no-deblock=1:"
    "weightb=0:weightp=0:cpu-independent=1"
)
_TICK = Fraction(1, 120_000)  # seconds; exact for 24, 25, 30, 60 and their NTSC rates


def write_pictures(path: Path, pictures: Iterable[Pixels], timing: float | Timeline) -> None:
    """Encode RGB pictures of one even size, at a steady rate or at the times of a timeline."""
    converter = VideoReformatter()
    frames = (_to_yuv(converter, as_frame(picture), *picture.shape[:2]) for picture in pictures)
    with replacing(path) as partial:
        _encode(partial, frames, timing)


def write_fast_copy(source: Source, target: Path, short_side: int, origin: str | None) -> None:
    """Copy a video's frames and timing: upright, in square pixels, no larger than `short_side`."""
    with replacing(target) as partial:
        _encode(partial, _upright_frames(source, short_side), source.timeline)
        written, index = scan(partial)
        timeline = replace(source.timeline, display=written.display)
        append_trailer(partial, Trailer(timeline, index, origin))


def _upright_frames(source: Source, short_side: int) -> Iterator[VideoFrame]:
    display = source.timeline.display
    converter = VideoReformatter()
    size = display.scaled(min(short_side, display.height, display.width))
    height, width = (side + side % 2 for side in (size[::-1] if display.transposed else size))
    with media_errors(source.name):
        for stored in source.frames(range(len(source.timeline))):
            make_convertible(stored)
            scaled = _to_yuv(converter, stored, height, width)
            stacked = [upright(plane, display).ravel() for plane in planes(scaled)]
            rows = np.concatenate(stacked).reshape(-1, height if display.transposed else width)
            frame = VideoFrame.from_ndarray(rows, "yuv420p")
            frame.colorspace = scaled.colorspace
            yield frame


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


def _encode(path: Path, frames: Iterator[VideoFrame], timing: float | Timeline) -> None:
    first = next(frames)
    interval = timing.interval if isinstance(timing, Timeline) else 1 / timing
    options = {"preset": "faster", "crf": "20", "x264-params": _FAST_PROFILE}
    with av.open(f"file:{path}", "w", "mp4", options={"movflags": "+faststart"}) as container:
        rate = Fraction(1 / interval).limit_denominator(1001) or Fraction(1, 1001)
        stream = container.add_stream("libx264", rate, options)
        stream.time_base, encoder = _TICK, stream.codec_context
        encoder.width, encoder.height = first.width, first.height
        encoder.time_base, encoder.thread_count = _TICK, 1
        encoder.colorspace, encoder.color_range = first.colorspace, ColorRange.MPEG
        tick = -1
        for number, frame in enumerate(chain([first], frames)):
            seconds = timing.times[number] if isinstance(timing, Timeline) else number * interval
            frame.pts = tick = max(round(seconds / _TICK), tick + 1)
            # x264 would otherwise copy the source's frame types, and lose the profile.
            frame.time_base, frame.pict_type = _TICK, PictureType.NONE
            container.mux(_lasting(stream.encode(frame), interval))
        last_packets = _lasting(stream.encode(None), interval)
        if isinstance(timing, Timeline):  # the last frame may be held
            _lasting(last_packets[-1:], timing.end - timing.times[-1])
        container.mux(last_packets)


def _lasting(packets: list["av.Packet[Any]"], seconds: float) -> list["av.Packet[Any]"]:
    for packet in packets:
        packet.duration = round(seconds / _TICK)
    return packets
