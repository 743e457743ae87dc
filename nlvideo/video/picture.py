"""Turn a decoded frame into what a player shows: upright RGB, scaled and cropped."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from av.video import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from nlvideo.clips import MAX_SIDE
from nlvideo.errors import VideoError
from nlvideo.video.timeline import Display

Pixels = NDArray[np.uint8]
_PLANAR_420 = ("yuv420p", "yuvj420p")
# FFmpeg cannot convert from the other colour matrices, so the nearest one stands in for them.
_CONVERTIBLE = {0, 1, 2, 4, 5, 6, 7, 9}
_BT601 = 5
_BT2020 = 9
_BT2020_CONSTANT = 10
_MIN_CROP = 96  # source pixels; rounding a smaller crop to even pixels would visibly move it


class Window(NamedTuple):
    """A part of the displayed picture, after that is scaled to `size` (height, width)."""

    size: tuple[int, int]
    top: int
    left: int
    height: int
    width: int

    @classmethod
    def centred(cls, size: tuple[int, int], height: int, width: int) -> "Window":
        height, width = min(height, size[0]), min(width, size[1])
        return cls(size, (size[0] - height) // 2, (size[1] - width) // 2, height, width)

    @classmethod
    def whole(cls, size: tuple[int, int]) -> "Window":
        return cls(size, 0, 0, *size)

    def part(self, rows: slice, columns: slice) -> "Window":
        down, across = range(self.height)[rows], range(self.width)[columns]
        return Window(self.size, self.top + down[0], self.left + across[0], len(down), len(across))


class Painter:
    """Renders one window of a video's frames, reusing its scalers."""

    def __init__(self, display: Display, window: Window, *, rough: bool = False) -> None:
        """`rough` crops before it scales, which is faster but moves the window by up to a pixel."""
        self._display = display
        # An extreme shape is always cropped first: scaling all of it would take gigabytes.
        extreme = max(window.size) >= 4 * min(window.size)
        self._min_crop = 2 if extreme else _MIN_CROP if rough else math.inf
        self._window = _as_stored(window, display)
        self._scaler = VideoReformatter()
        self._converter = VideoReformatter()

    def __call__(self, frame: VideoFrame) -> Pixels:
        size, top, left, height, width = self._window
        make_convertible(frame)
        if size != (frame.height, frame.width) and (
            cropped := _crop(frame, self._window, self._min_crop)
        ):
            rgb = self._to_rgb(cropped, height, width)
        else:
            rgb = self._to_rgb(frame, *size)[top : top + height, left : left + width]
        return upright(rgb, self._display)

    def _to_rgb(self, frame: VideoFrame, height: int, width: int) -> Pixels:
        if frame.format.name in _PLANAR_420 and (height, width) != (frame.height, frame.width):
            # Scaling in YUV and then converting is faster than one pass, and more accurate.
            frame = self._scaler.reformat(frame, width, height, threads=1)
        return self._converter.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()  # type: ignore[return-value]


def make_convertible(frame: VideoFrame) -> None:
    if frame.colorspace not in _CONVERTIBLE:
        frame.colorspace = _BT2020 if frame.colorspace == _BT2020_CONSTANT else _BT601


def require_size(name: Path | str, width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise VideoError(
            name, f"its frames are {width}x{height}, over the limit of {MAX_SIDE} px; scale it down"
        )


def upright(pixels: Pixels, display: Display) -> Pixels:
    if display.transposed:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if display.mirror_y else 1, :: -1 if display.mirror_x else 1]


def planes(frame: VideoFrame) -> list[Pixels]:
    """Views of a frame's planes, as bytes: its pixels, if it is 8-bit and planar."""
    return [
        np.asarray(plane).reshape(-1, plane.line_size)[: plane.height, : plane.width]
        for plane in frame.planes
    ]


def _as_stored(window: Window, display: Display) -> Window:
    size, top, left, height, width = window
    if display.mirror_y:
        top = size[0] - top - height
    if display.mirror_x:
        left = size[1] - left - width
    if display.transposed:
        return Window((size[1], size[0]), left, top, width, height)
    return Window(size, top, left, height, width)


def _crop(frame: VideoFrame, window: Window, min_crop: float) -> VideoFrame | None:
    """The window's source pixels, uncopied, so that only they are scaled."""
    size, top, left, height, width = window
    if frame.format.name not in _PLANAR_420 or size == (height, width):
        return None
    y, rows = _even_span(top, height, size[0], frame.height)
    x, columns = _even_span(left, width, size[1], frame.width)
    if min(rows, columns) < min_crop:
        return None
    luma, *chroma = planes(frame)
    views = [plane[y // 2 : (y + rows) // 2, x // 2 : (x + columns) // 2] for plane in chroma]
    cropped = VideoFrame.from_dlpack(
        (luma[y : y + rows, x : x + columns], *views), format=frame.format.name
    )
    cropped.colorspace, cropped.color_range = frame.colorspace, frame.color_range
    return cropped


def _even_span(start: int, length: int, scaled: int, stored: int) -> tuple[int, int]:
    """A span of the scaled picture in stored pixels, even so that chroma lines up."""
    half = stored / scaled / 2
    pairs = min(round(length * half), stored // 2)
    return 2 * min(round(start * half), stored // 2 - pairs), 2 * pairs
