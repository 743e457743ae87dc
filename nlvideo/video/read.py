"""Read frames: the one path that training, testing, prediction and `read_frames` share."""

import operator
import os
import stat
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nlvideo.clips import MAX_SIDE
from nlvideo.errors import UserError, require_range
from nlvideo.video.file import VideoFile
from nlvideo.video.file.container import media_errors
from nlvideo.video.frame_folder import FrameFolder
from nlvideo.video.picture import Painter, Pixels, Window
from nlvideo.video.timeline import Source
from nlvideo.video.watchdog import watched

if TYPE_CHECKING:
    from torch import Tensor

REMEMBERED_BYTES = 64 << 20  # for each process; ten seconds of video take 11 kB


class Request(NamedTuple):
    numbers: Sequence[int]  # in any order, with repeats
    window: Window
    rough: bool = False  # the window may move by a pixel, as it may in training


def read_frames(
    path: str | os.PathLike[str], frames: Iterable[int], short_side: int | None = None
) -> "Tensor":
    """Frames of a video file, or of a folder of pictures, as upright RGB: uint8 (T, H, W, 3).

    Frames are numbered from 0 in display order, and may be asked for in any order, with repeats.
    Without `short_side`, they have the first frame's displayed size.
    """
    import torch  # here, so that `check` and `prepare` start without it

    numbers = [operator.index(number) for number in frames]
    if short_side is not None:
        require_range("short_side", short_side, 1, MAX_SIDE)
    source = open_source(Path(path))
    count, display = len(source.timeline), source.timeline.display
    for number in numbers:
        if not 0 <= number < count:
            raise UserError(f"{path} has no frame {number}; use 0 to {count - 1}.")
    size = display.scaled(short_side or min(display.height, display.width))
    return torch.from_numpy(read(source, [Request(numbers, Window.whole(size))])[0])


def open_source(path: Path, fps: float | None = None) -> VideoFile | FrameFolder:
    """`fps` is the rate of a frame folder or a raw stream. Other videos know their own."""

    def work() -> VideoFile | FrameFolder:
        with media_errors(path):
            status = path.stat()
            changes = status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
            key = path, fps, status.st_size, changes
            if not (source := _remembered.get(key)):
                source = (FrameFolder if stat.S_ISDIR(status.st_mode) else VideoFile)(path, fps)
                _remembered.add(key, source)
            return source

    return watched(path, work)


def read(source: Source, requests: Sequence[Request]) -> list[Pixels]:
    """Decode once for all the requests, and give (T, H, W, 3) for each."""
    clips = [np.empty((len(numbers), w.height, w.width, 3), np.uint8) for numbers, w, _ in requests]
    painters = [Painter(source.timeline.display, r.window, rough=r.rough) for r in requests]
    slots: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for clip, request in enumerate(requests):
        for slot, number in enumerate(request.numbers):
            slots[number][clip].append(slot)
    wanted = sorted(slots)

    def work() -> list[Pixels]:
        with media_errors(source.name), closing(source.frames(wanted)) as frames:
            for number, frame in zip(wanted, frames, strict=False):
                for clip, places in slots[number].items():
                    pixels = painters[clip](frame)
                    for place in places:
                        clips[clip][place] = pixels
        return clips

    return watched(source.name, work)


class _Remembered:
    """The sources that were used last, so that a video is not indexed again for each clip."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._sources: OrderedDict[object, VideoFile | FrameFolder] = OrderedDict()
        self._lock, self.bytes = Lock(), 0

    def get(self, key: object) -> VideoFile | FrameFolder | None:
        with self._lock:
            if key in self._sources:
                self._sources.move_to_end(key)
            return self._sources.get(key)

    def add(self, key: object, source: VideoFile | FrameFolder) -> None:
        with self._lock:
            if self._sources.setdefault(key, source) is source:
                self.bytes += source.bytes
            while self.bytes > REMEMBERED_BYTES and len(self._sources) > 1:
                self.bytes -= self._sources.popitem(last=False)[1].bytes


_remembered = _Remembered()
forget_sources = _remembered.clear
