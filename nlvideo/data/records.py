"""The one record that every format yields, and the lists and data sets made of it."""

import marshal
import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nlvideo.data.config import SplitName
from nlvideo.data.labels import first_label, loosely, nfc
from nlvideo.errors import UserError, VideoError, first_few, suggest
from nlvideo.video.read import open_source
from nlvideo.video.timeline import Source

Labels = tuple[str, ...]
_UNPACKED_AT_ONCE = 4096


class Video(NamedTuple):
    name: str  # the path of a file or a frame folder, from the data set's root
    labels: Labels = ()  # class names
    group: str = ""  # the recording, person or camera, if it is known
    missing: bool = False  # listed, but not on disk
    start: float = 0.0  # the part of the file that is meant, in seconds
    end: float = math.inf
    in_frames: bool = False  # start and end are frame numbers, not seconds
    spans: tuple[tuple[float, float], ...] = ()  # when each label holds, if not throughout

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.end == math.inf

    @property
    def title(self) -> str:
        if self.is_whole:
            return self.name
        if self.in_frames:
            return f"{self.name}@{self.start:.0f}-{self.end:.0f}f"
        return f"{self.name}@{self.start:g}-{self.end:g}"


class VideoList(Sequence[Video]):
    """Records packed into one buffer.

    A list of objects would be copied into each forked worker, because reading an object writes
    its reference count. Labels and groups stand apart, so that they are cheap to count and change.
    """

    def __init__(self, videos: Iterable[Video]) -> None:
        packed = bytearray()
        ends = array("q", [0])
        labels = []
        groups = []
        missing = []
        label_sets: dict[Labels, int] = {}
        for video in videos:
            packed += marshal.dumps((video.name, *video[3:]))
            ends.append(len(packed))
            labels.append(label_sets.setdefault(video.labels, len(label_sets)))
            groups.append(video.group)
            missing.append(video.missing)
        self._packed = packed
        self._bounds = np.column_stack([ends[:-1], ends[1:]]).astype(np.int64)
        self.label_sets = list(label_sets)
        self.label_numbers = np.array(labels, np.intp)  # for each video, its place in `label_sets`
        self.is_missing = np.array(missing, bool)
        self.groups = _packed_groups(groups)

    def __len__(self) -> int:
        return len(self._bounds)

    def __getitem__(self, number: int) -> Video:  # type: ignore[override]
        group = "" if self.groups is None else self.groups[number]
        return self._unpack(self._bounds[number].tolist(), self.label_numbers.item(number), group)

    def __iter__(self) -> Iterator[Video]:
        for first in range(0, len(self), _UNPACKED_AT_ONCE):  # NumPy is slow one item at a time
            part = slice(first, first + _UNPACKED_AT_ONCE)
            groups = repeat("") if self.groups is None else self.groups[part].tolist()
            bounds, labels = self._bounds[part].tolist(), self.label_numbers[part].tolist()
            yield from map(self._unpack, bounds, labels, groups)

    def _unpack(self, bounds: list[int], label_number: int, group: str) -> Video:
        name, *others = marshal.loads(self._packed[bounds[0] : bounds[1]])
        return Video(name, self.label_sets[label_number], group, *others)

    @property
    def missing(self) -> int:
        return int(self.is_missing.sum())

    @property
    def counts(self) -> Counter[str]:
        """The number of videos in each class."""
        counts: Counter[str] = Counter()
        for labels, count in zip(self.label_sets, np.bincount(self.label_numbers), strict=False):
            counts.update(dict.fromkeys(labels if count else (), int(count)))
        return counts

    @property
    def multi_label(self) -> bool:
        return any(len(labels) > 1 for labels in self.label_sets)

    def take(self, chosen: NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        taken = copy(self)
        taken._bounds = self._bounds[chosen]
        taken.is_missing = self.is_missing[chosen]
        taken.label_numbers = self.label_numbers[chosen]
        taken.groups = None if self.groups is None else self.groups[chosen]
        return taken

    def present(self) -> Self:
        return self.take(~self.is_missing)

    def relabelled(self, change: Callable[[Labels], Labels]) -> Self:
        changed = copy(self)
        changed.label_sets = [change(labels) for labels in self.label_sets]
        return changed

    def regrouped(self, groups: Sequence[str]) -> Self:
        changed = copy(self)
        changed.groups = _packed_groups(groups)
        return changed


def _packed_groups(groups: Sequence[str]) -> NDArray[Any] | None:
    if not any(groups):
        return None
    # A folder's name need not be valid text, and NumPy's strings must be.
    texts = [nfc(group).encode(errors="backslashreplace").decode() for group in groups]
    return np.array(texts, np.dtypes.StringDType())


@dataclass(frozen=True, kw_only=True)
class Dataset:
    root: Path
    classes: tuple[str, ...]
    splits: dict[SplitName, VideoList]
    fps: float | None = None  # of frame folders and raw streams
    multi_label: bool = False
    numbered: bool = False  # the classes are bare numbers, with no names
    first_label: int | None = None  # what those count from, if the user said
    unsplit: bool = False  # everything is under "train", and has yet to be divided
    expects_missing: bool = False  # Kinetics loses videos from year to year
    mirrored: dict[str, str] = field(default_factory=dict)  # classes that a flip exchanges

    def open(self, video: Video) -> Source:
        if video.missing:
            raise VideoError(self.root / video.name, "it is missing")
        return open_source(self.root / video.name, self.fps)

    def first_number(self, classes: int | None = None) -> int:
        """What bare numbers count from, given how many `classes` a model has. It warns of doubt."""
        counts = (videos.counts for videos in self.splits.values() if self.numbered)
        return first_label({int(name) for c in counts for name in c}, classes, self.first_label)

    def class_numbers(self, known: Sequence[str], used: Iterable[str]) -> dict[str, int]:
        """Where each used class is among a model's classes: by name, or by a bare number."""
        exact = {nfc(name): number for number, name in enumerate(known)}
        if self.numbered and not all(name.isdecimal() for name in known):
            first = self.first_number(len(known))
            exact = {str(first + number): number for number in range(len(known))}
        spellings = Counter(map(loosely, known))
        loose = {loosely(name): n for n, name in enumerate(known) if spellings[loosely(name)] == 1}
        numbers = {name: exact.get(nfc(name), loose.get(loosely(name), -1)) for name in used}
        if unknown := sorted(name for name, number in numbers.items() if number < 0):
            raise UserError(
                f"The data has classes that the checkpoint does not know: {first_few(unknown)}."
                f"{suggest(unknown[0], known)} Its classes are {first_few(known, 10)}. "
                "Rename or remove them, or fine-tune on this data."
            )
        return numbers
