"""Files of class names: one on each line, with or without its number and a title."""

import re
from dataclasses import dataclass
from pathlib import Path

from nlvideo.errors import UserError
from nlvideo.files import read_text

_NUMBER_FIRST = re.compile(r'"?(?P<number>\d{1,9})(\.0)?"?(?P<gap>[\s,;:|.]+)(?P<name>\S.*)')
_NUMBER_LAST = re.compile(r'(?P<name>.*?\S)(?P<gap>[\s,;:|]+)"?(?P<number>\d{1,9})(\.0)?"?')
_TITLE_WORDS = "class(es)?|labels?|names?|category|categories|list|of|my|id"
_TITLE = re.compile(rf"(({_TITLE_WORDS})[\s_:-]*)+", re.IGNORECASE)
_MAX_HEADING = 2  # lines: a title, and a header


@dataclass(frozen=True)
class ClassFile:
    lines: tuple[str, ...]
    numbered: dict[int, str] | None  # the names by their numbers, rising, if the file gives those

    @property
    def starts_with_title(self) -> bool:
        return not self.numbered and len(self.lines) > 1 and bool(_TITLE.fullmatch(self.lines[0]))


def read_class_file(path: Path) -> ClassFile:
    lines: dict[str, int] = {}
    for number, text in enumerate(read_text(path).split("\n"), start=1):
        line = _unquoted(text.strip(" \t\xa0,;"))
        if line and not line.startswith("sep=") and lines.setdefault(line, number) != number:
            raise UserError(f"{path}, line {number}: {line} is there twice. Name each class once.")
    if not lines or next(iter(lines))[0] in "{[":
        raise UserError(f"{path} is no list of classes. Write one name on each line.")
    texts = tuple(lines)
    readings = (
        _numbered(texts[heading:], pattern)
        for heading in range(_MAX_HEADING + 1)
        for pattern in (_NUMBER_FIRST, _NUMBER_LAST)
        if not heading or _is_heading(texts, heading)
    )
    return ClassFile(texts, next(filter(None, readings), None))


def _is_heading(lines: tuple[str, ...], count: int) -> bool:
    """Whether the first lines can be a title, and a header such as `id,name`, above two more."""
    words = re.split(r"[\s,;:|\"]+", lines[min(count, len(lines)) - 1].strip('"'))
    return len(lines) >= count + 2 and any(map(_TITLE.fullmatch, words))


def _numbered(lines: tuple[str, ...], pattern: re.Pattern[str]) -> dict[int, str] | None:
    rows = [row for line in lines if (row := pattern.fullmatch(line))]
    names = {int(row["number"]): _unquoted(row["name"]) for row in rows}
    if len(set(names.values())) < len(lines):
        return None
    # Numbers that only a space sets apart may be part of the names, as in "10 metres".
    consecutive = min(names) <= 1 and max(names) - min(names) + 1 == len(names)
    in_cells = all(row["gap"].strip(" .") for row in rows)
    return dict(sorted(names.items())) if consecutive or in_cells else None


def _unquoted(text: str) -> str:
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', text)
    return quoted[1].replace('""', '"').strip() if quoted else text
