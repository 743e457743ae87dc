"""A list's labels. What a number means is settled only when all of them have been seen."""

import re
from dataclasses import dataclass
from pathlib import Path

from nlvideo.class_file import read_class_file
from nlvideo.data.config import SPLIT_SPELLINGS, DataConfig
from nlvideo.data.formats.table import as_time, fault
from nlvideo.data.labels import first_label, nfc, spelt_alike
from nlvideo.data.records import Labels
from nlvideo.errors import UserError, suggest
from nlvideo.events import tell, warn

MAX_CLASSES = 100_000
_NUMBER = re.compile(r"(-?[0-9]{1,18})(?:\.0+)?")


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    meanings: dict[str, str]  # the class of each label as it is written
    numbered: bool = False  # the names are only numbers

    def rename(self, labels: Labels) -> Labels:
        return tuple(dict.fromkeys(self.meanings[label] for label in labels))


class LabelReader:
    def __init__(self, class_file: Path | None, config: DataConfig) -> None:
        self.path, self._config = class_file, config
        self._file = read_class_file(class_file) if class_file else None
        numbered = self._file.numbered if self._file else None
        lines = self._file.lines if self._file else ()
        self._known = {nfc(name) for name in (*lines, *(numbered or {}).values())}
        self._parsed: dict[tuple[str, str | None], Labels] = {}
        self._places: dict[str, tuple[Path, int]] = {}  # where each label first stands

    def read(self, written: str, path: Path, line: int, gap: str | None) -> Labels:
        """`gap` is what stands before the label in a row whose columns nothing names."""
        if (written, gap) not in self._parsed:
            labels = self._parsed[written, gap] = self._parse(nfc(written), path, line, gap)
            for label in labels:
                self._places.setdefault(label, (path, line))
        return self._parsed[written, gap]

    def resolve(self, root: Path) -> Classes:
        numbers = {text: int(n[1]) for text in self._places if (n := _NUMBER.fullmatch(text))}
        if self._file:
            return self._by_class_file(numbers)
        if numbers and len(numbers) == len(self._places):
            first = self._config.first_label or 0  # a checkpoint may yet show otherwise
            self._require_among(numbers, range(first, MAX_CLASSES))
            names = tuple(map(str, range(first, max(numbers.values()) + 1)))
            return Classes(names, {text: str(n) for text, n in numbers.items()}, numbered=True)
        meanings = {text: str(numbers.get(text, text)) for text in self._places}
        names = tuple(sorted(set(meanings.values())))
        if pair := next(spelt_alike(names), None):
            raise UserError(
                f"The lists in {root} have both {pair[0]!r} and {pair[1]!r}. Spell the class one "
                "way or, if they are two, name all classes in classes.txt."
            )
        return Classes(names, meanings)

    def _parse(self, written: str, path: Path, line: int, gap: str | None) -> Labels:
        if quoted := re.fullmatch('"([^"]*)"', written):
            written, gap = quoted[1], None
        words = re.split(r"[\s,;|]+", written)
        if written in self._known:
            return (written,)
        if all(map(_NUMBER.fullmatch, words)):
            surely_labels = self._config.multi_label or (not gap and re.search("[;|]", written))
            if len(words) > 1 and not surely_labels:
                raise fault(
                    path,
                    line,
                    f"{written!r} could be several labels, or a label and other cells. Add "
                    "data.multi_label=true for the first. For the second, name the columns, as in "
                    "data.columns=[path,skip,label].",
                )
            return tuple(words)
        labels = tuple(label.strip() for label in re.split("[;|]", written) if label.strip())
        if gap and not set(labels) <= self._known and _has_other_cells(written, words, gap):
            raise fault(
                path,
                line,
                f"{written!r} is more than a label. Name the columns, as in data.columns="
                "[path,label,start,end] or, if it is all one label, data.columns=[path,label].",
            )
        if not labels and not self._config.multi_label:
            remedy = "If it stands before the path, say so with data.columns=[label,path]."
            raise fault(path, line, f"there is no label. Add one, or delete the row. {remedy}")
        return labels

    def _by_class_file(self, numbers: dict[str, int]) -> Classes:
        assert self._file
        by_number = self._file.numbered
        names = tuple(map(nfc, self._file.lines))
        words = [label for label in self._places if label not in numbers]
        if by_number and not set(words) & set(names):
            by_number = {number: nfc(name) for number, name in by_number.items()}
            names = tuple(by_number.values())
        else:
            by_number = None
            all_used = {0, len(names) - 1} <= set(numbers.values())
            if self._file.starts_with_title and names[0] not in words and not all_used:
                warn(f"{self.path}: its first line, {names[0]!r}, is taken as a title.")
                names = names[1:]
        for word in words:
            if word not in names:
                problem = f"{word} is not in {self.path}.{suggest(word, names)} Add it there."
                raise fault(*self._places[word], problem)
        meanings = {word: word for word in words}
        as_names = {text: str(number) for text, number in numbers.items() if str(number) in names}
        if by_number is None:
            if self._are_names(numbers, as_names, names, beside_words=bool(words)):
                return Classes(names, meanings | as_names)
            first = first_label(numbers.values(), len(names), self._config.first_label)
            by_number = dict(enumerate(names, start=first))
            if first and self._config.first_label is None:
                tell(f"Labels count from 1, since they reach {len(names)}, the number of classes.")
        self._require_among(numbers, by_number)
        return Classes(names, meanings | {text: by_number[n] for text, n in numbers.items()})

    def _are_names(
        self,
        numbers: dict[str, int],
        as_names: dict[str, str],
        names: tuple[str, ...],
        *,
        beside_words: bool,
    ) -> bool:
        """Classes can be called 1, 2 and 3, and then a label 1 need not be the second of them."""
        if len(as_names) < len(numbers) or self._config.first_label is not None:
            return False
        if beside_words or not all(0 <= number < len(names) for number in numbers.values()):
            return True
        for text, number in numbers.items():
            if names[number] != as_names[text]:
                raise fault(
                    *self._places[text],
                    f"{text} could be the class of that name, or the one in that place in "
                    f"{self.path}. For places, add data.first_label=0 or data.first_label=1. For "
                    "names, move that file away.",
                )
        return True

    def _require_among(self, numbers: dict[str, int], known: range | dict[int, str]) -> None:
        for text, number in numbers.items():
            if number not in known:
                problem = f"label {text} is out of range; use {min(known)} to {max(known)}."
                raise fault(*self._places[text], problem)


def _has_other_cells(written: str, words: list[str], gap: str) -> bool:
    """Whether the rest of a row, with nothing to say where its label ends, goes on after it."""
    delimiter = gap.strip(' "')[:1]
    if delimiter in (",", "\t"):
        return delimiter in written
    cells = re.split("[;|]", written) if delimiter else words
    odd = (as_time(cell.strip()) is not None or cell.lower() in SPLIT_SPELLINGS for cell in cells)
    return len(cells) > 1 and any(odd)
