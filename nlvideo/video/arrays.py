"""Frames that are already in memory."""

from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
from av.video import VideoFrame

from nlvideo.clips import MAX_SIDE
from nlvideo.errors import UserError
from nlvideo.video.picture import Pixels
from nlvideo.video.timeline import Display, Timeline


class FrameArray:
    def __init__(self, name: str, frames: Any, fps: float) -> None:
        self.name = name
        self._pixels = as_pixels(frames, name, "frames, height, width, 3")
        count, height, width, _ = self._pixels.shape
        self.timeline = Timeline.steady(range(count), fps, Display(height=height, width=width))

    def frames(self, numbers: Sequence[int]) -> Generator[VideoFrame]:
        return (as_frame(self._pixels[number]) for number in numbers)


def as_frame(picture: Pixels) -> VideoFrame:
    return VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")


def as_pixels(value: Any, name: str, axes: str) -> Pixels:
    """An array, a tensor or a PIL image, if it is 8-bit RGB with these axes."""
    wanted = f"Give uint8 RGB of the shape ({axes})"
    if not hasattr(value, "__array_interface__") and not hasattr(value, "__array__"):
        raise UserError(f"{name} is a {type(value).__name__}, not an array. {wanted}.")
    kind = str(getattr(value, "dtype", "uint8")).removeprefix("torch.")
    if kind != "uint8":
        raise UserError(f"{name} has the type {kind}. {wanted}, with values from 0 to 255.")
    pixels = np.asarray(value.cpu() if hasattr(value, "cpu") else value)
    if pixels.ndim != len(axes.split(",")) or pixels.shape[-1] != 3 or not pixels.size:
        raise UserError(f"{name} has the shape {pixels.shape}. {wanted}, with the colours last.")
    if max(pixels.shape[-3:]) > MAX_SIDE:
        raise UserError(f"{name} has the shape {pixels.shape}. Scale it to {MAX_SIDE} px or less.")
    return pixels
