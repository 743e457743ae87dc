"""A folder of numbered pictures, read as a video."""

import os
import re
from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path

import numpy as np
from av.video import VideoFrame
from PIL import Image, ImageOps

from nlvideo.errors import VideoError, first_few, first_line
from nlvideo.video.arrays import as_frame
from nlvideo.video.picture import Pixels, require_size
from nlvideo.video.timeline import ASSUMED_FPS, Display, Timeline
from nlvideo.video.watchdog import heartbeat

PICTURE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".webp"})
_NUMBERED = re.compile(r"(?!\.)(.*?)(\d+)(\D*)\.(?:bmp|jpe?g|png|webp)", re.IGNORECASE)
_FLOW = re.compile(r"flow|^[xyuv]_$", re.IGNORECASE)  # optical flow, kept beside the frames


class FrameFolder:
    def __init__(self, path: Path, fps: float | None) -> None:
        self.name = path
        self.pictures = frame_names(path)
        height, width, _ = self._load(self.pictures[0]).shape
        numbers = range(len(self.pictures))
        display = Display(height=height, width=width)
        self.timeline = Timeline.steady(numbers, fps or ASSUMED_FPS, display)
        self.bytes = 100 * len(self.pictures)  # of memory

    def frames(self, numbers: Sequence[int]) -> Generator[VideoFrame]:
        return (as_frame(self._load(self.pictures[number])) for number in numbers)

    def _load(self, picture: str) -> Pixels:
        heartbeat()
        try:
            with Image.open(self.name / picture, formats=["JPEG", "PNG", "BMP", "WEBP"]) as image:
                require_size(self.name, *image.size)
                if image.mode.startswith("I"):  # 16-bit grey, which PIL would clip to white
                    return np.dstack([np.asarray(image) >> 8] * 3).astype(np.uint8)
                return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            cause = f"its picture {picture} is damaged ({first_line(error)})"
            raise VideoError(self.name, cause) from error


def numbered_series(names: Iterable[str]) -> list[list[str]]:
    """The pictures among `names` that differ only in their last number, each series in order."""
    series: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
    for name in names:
        if (parts := _NUMBERED.fullmatch(name)) and not _FLOW.search(parts[1]):
            series[parts[1], parts[3]].append((int(parts[2]), name))
    longest_first = sorted(series.values(), key=len, reverse=True)
    return [[name for _, name in sorted(pictures)] for pictures in longest_first]


def frame_names(folder: Path) -> list[str]:
    series = numbered_series(os.listdir(folder))
    if not series:
        raise VideoError(folder, "it is a folder with no numbered pictures, such as 0001.jpg")
    if len(series) > 1 and (len(series[1]) > 1 or len(series[0]) == 1):
        firsts = first_few([pictures[0] for pictures in series], 3)
        raise VideoError(
            folder, f"it holds several series of pictures ({firsts}); give each its own folder"
        )
    return series[0]
