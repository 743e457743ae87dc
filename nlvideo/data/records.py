"""The one record that every format yields, and the lists and data sets made of it."""

import hashlib
import marshal
import math
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from nlvideo.errors import UserError, require_range, some, suggest

Format = Literal["folder", "list", "kinetics", "ucf101", "hmdb51", "ssv2", "charades"]
SplitName = Literal["train", "val", "test"]
SPLITS: tuple[SplitName, ...] = ("train", "val", "test")


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    format: Format = "folder"
    root: str | None = None
    flip: bool = False  # mirror half of the training clips
    score: SplitName | None = None  # the split that tests score; by default the last
    split: int = 1  # of UCF101 and HMDB51
    split_seed: int = 0  # divides class folders that come without splits
    val_share: float = 0.2
    train: str | None = None  # the lists of data=list, if not train.csv and so on
    val: str | None = None
    test: str | None = None
    classes: str | None = None  # a file of names, one a line, in the order of their numbers
    prefix: str = ""  # the folder that a list's paths start from; {split} is filled in
    multi_label: bool = False  # several numbers after a path are all labels

    def __post_init__(self) -> None:
        require_range("data.split", self.split, 1, 3)
        require_range("data.split_seed", self.split_seed, 0)
        require_range("data.val_share", self.val_share, 0.01, 0.9)


class Video(NamedTuple):
    name: str  # the path from the data set's root
    labels: tuple[str, ...] = ()  # class names
    missing: bool = False  # listed, but not on disk
    start: float = 0.0  # seconds: the part of the file that is meant
    end: float = math.inf
    spans: tuple[tuple[float, float], ...] = ()  # when each label holds, if not throughout

    @property
    def title(self) -> str:
        whole = (self.start, self.end) == (0, math.inf)
        return self.name if whole else f"{self.name}@{self.start:g}-{self.end:g}"


class VideoList(Sequence[Video]):
    """Records packed in one buffer. A list of objects would be copied into each forked worker,
    because reading an object writes its reference count."""

    def __init__(self, videos: Iterable[Video]) -> None:
        self._packed, self._ends, self.missing = bytearray(), array("q", [0]), 0
        label_sets: Counter[tuple[str, ...]] = Counter()
        for video in videos:
            self._packed += marshal.dumps(tuple(video))
            self._ends.append(len(self._packed))
            self.missing += video.missing
            label_sets[video.labels] += 1
        self.counts: Counter[str] = Counter()  # videos a class
        for labels, count in label_sets.items():
            self.counts.update(dict.fromkeys(labels, count))
        self.multi_label = any(len(labels) > 1 for labels in label_sets)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, number: int) -> Video:  # type: ignore[override]
        return Video._make(marshal.loads(self._packed[self._ends[number] : self._ends[number + 1]]))

    def __iter__(self) -> Iterator[Video]:
        return map(self.__getitem__, range(len(self)))

    def present(self) -> "VideoList":
        return VideoList(video for video in self if not video.missing) if self.missing else self

    @cached_property
    def fingerprint(self) -> str:
        """Changes when a video is added, removed, renamed or relabelled, but not with the root."""
        digest = hashlib.sha256()
        for name, labels, missing, start, end, spans in self:
            part = (start, end, spans) if start or spans or end < math.inf else ""
            digest.update(f"{name}|{';'.join(labels)}|{missing}|{part}\n".encode(errors="replace"))
        return digest.hexdigest()[:16]


@dataclass(frozen=True, kw_only=True)
class Dataset:
    root: Path
    classes: tuple[str, ...]
    splits: dict[SplitName, VideoList]
    multi_label: bool = False
    numbered: bool = False  # the classes are bare numbers, with no names
    unsplit: bool = False  # everything is under "train", and has yet to be divided
    mirrored: dict[str, str] = field(default_factory=dict)  # classes that a flip exchanges
    notes: tuple[str, ...] = ()

    def class_numbers(self, known: Sequence[str], used: Iterable[str]) -> dict[str, int]:
        """Where each used class is among a model's classes, matched by name."""
        exact = {composed(name): number for number, name in enumerate(known)}
        if self.numbered and not all(name.isdecimal() for name in known):
            exact = {str(number): number for number in range(len(known))}
        spellings = Counter(map(_loose, known))
        loose = {_loose(name): n for n, name in enumerate(known) if spellings[_loose(name)] == 1}
        numbers = {name: exact.get(composed(name), loose.get(_loose(name), -1)) for name in used}
        if unknown := sorted(name for name, number in numbers.items() if number < 0):
            raise UserError(
                f"The data has classes that the checkpoint does not know: {some(unknown)}."
                f"{suggest(unknown[0], known)} Its classes are {some(known, 10)}. "
                "Rename or remove them, or fine-tune on this data."
            )
        return numbers


def composed(text: str) -> str:
    """macOS spells an accent as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", text)


def look_alikes(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Pairs of class names that may well be one class, typed in two ways."""
    seen: dict[str, str] = {}
    for name in names:
        if (first := seen.setdefault(_loose(name), name)) != name:
            yield first, name


def _loose(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip(". ").casefold()
