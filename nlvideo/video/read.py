"""Read frames from a file: the one path that training, testing and `read_frames` share."""

import operator
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nlvideo.clips import MAX_SIDE
from nlvideo.errors import UserError, require_range
from nlvideo.video.container import file_status, media_errors, require_size
from nlvideo.video.decode import decode
from nlvideo.video.index import Index
from nlvideo.video.picture import Painter, Pixels, Window
from nlvideo.video.scan import scan
from nlvideo.video.trailer import stored_index
from nlvideo.video.watchdog import watched

if TYPE_CHECKING:
    from torch import Tensor


class Request(NamedTuple):
    numbers: Sequence[int]  # in any order, with repeats
    window: Window


def read_frames(
    path: str | os.PathLike[str], frames: Iterable[int], short_side: int | None = None
) -> "Tensor":
    """Frames of the main video stream as upright RGB, uint8 (T, H, W, 3).

    Frames are numbered from 0 in display order, and may be asked for in any order, with repeats.
    Without `short_side` they have the first frame's displayed size.
    """
    import torch  # here, so that `check` and `prepare` start without it

    numbers = [operator.index(number) for number in frames]
    if short_side is not None:
        require_range("short_side", short_side, 1, MAX_SIDE)

    def plan(index: Index) -> list[Request]:
        for number in numbers:
            if not 0 <= number < len(index):
                raise UserError(f"{path} has no frame {number}; use 0 to {len(index) - 1}.")
        display = index.display
        size = display.scaled(short_side or min(display.height, display.width))
        return [Request(numbers, Window.whole(size))]

    return torch.from_numpy(read(Path(path), plan)[0])


def read(path: Path, plan: Callable[[Index], Sequence[Request]]) -> list[Pixels]:
    """Decode once for all the requests that `plan` makes of the video; (T, H, W, 3) for each."""

    def work() -> list[Pixels]:
        index = index_of(path)
        requests = plan(index)
        with media_errors(path):
            return _fill(path, index, requests)

    return watched(path, work)


def index_of(path: Path) -> Index:
    def work() -> Index:
        with media_errors(path):
            status = file_status(path)
            changes = status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
            return _remembered_index(path, status.st_size, changes)

    return watched(path, work)


@lru_cache(maxsize=2048)  # 11 kB for ten seconds of video
def _remembered_index(path: Path, size: int, _changes: tuple[int, ...]) -> Index:
    with path.open("rb") as file:
        return stored_index(file, size) or scan(path)


def _fill(path: Path, index: Index, requests: Sequence[Request]) -> list[Pixels]:
    clips = [np.empty((len(numbers), w.height, w.width, 3), np.uint8) for numbers, w in requests]
    painters = [Painter(index.display, window) for _, window in requests]
    slots: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for clip, (numbers, _) in enumerate(requests):
        for slot, number in enumerate(numbers):
            slots[number][clip].append(slot)
    for number, frame in decode(path, index, list(slots)):
        require_size(path, frame.width, frame.height)
        for clip, places in slots[number].items():
            pixels = painters[clip](frame)
            for place in places:
                clips[clip][place] = pixels
    return clips
