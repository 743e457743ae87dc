"""Tables as spreadsheets save them, and the times in their cells."""

import csv
import math
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from nlvideo.data.tree import suffix
from nlvideo.errors import UserError
from nlvideo.files import reading
from nlvideo.video.file.container import SUFFIXES

MAX_ROWS = 10_000_000
DELIMITERS = ",;\t|"
_OPENING = 20  # lines that are searched for the header
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d*)?)")
Row = tuple[int, list[str]]  # its line, and its cells


class Header(NamedTuple):
    line: int
    titles: list[str]  # as written
    delimiter: str


def fault(path: Path, line: int, problem: str) -> UserError:
    return UserError(f"{path}, line {line}: {problem}")


def require_row_limit(path: Path) -> None:
    with reading(path) as file:
        lines = 0
        while chunk := file.read(1 << 22):
            lines += chunk.count("\n")
            if lines > MAX_ROWS + 1:
                raise UserError(f"{path} has over {MAX_ROWS:,} rows, the limit. Use a part of it.")


def lines_of(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that hold anything, with their numbers."""
    with reading(path) as file:
        for number, line in enumerate(file, start=1):
            if line.strip(',;\t\n\xa0 "') and not line.startswith("sep="):
                yield number, line.rstrip("\n")


def opening_of(path: Path) -> list[tuple[int, str]]:
    return list(islice(lines_of(path), _OPENING))


def title_key(title: str) -> str:
    """A column's title without its case, spacing and punctuation: `Start (s)` is `start_s`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", title)
    return re.sub(r"[\W_]+", "_", words.casefold()).strip("_")


def cells_of(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a cell over the module's limit, which `rows_of` will name
        return [line]


def find_header(path: Path, *wanted: Collection[str]) -> Header | None:
    """The line above all rows that has a title from most of the `wanted` sets, the first too."""
    best, most = None, 0
    for number, line in opening_of(path):
        if any(suffix(word) in SUFFIXES for word in re.split(r'[\s,;|"]+', line)):
            break
        for delimiter in DELIMITERS + " ":
            titles = [cell.strip() for cell in cells_of(line.strip(" "), delimiter)]
            keys = set(map(title_key, titles))
            found = sum(not keys.isdisjoint(options) for options in wanted)
            enough = found > 1 if delimiter == " " else len(titles) > 1
            if enough and not keys.isdisjoint(wanted[0]) and found > most:
                best, most = Header(number, titles, delimiter), found
    return best


def rows_of(path: Path, delimiter: str, width: int, *, below: int) -> Iterator[Row]:
    """The rows below a line, each with exactly `width` cells."""
    with reading(path) as file:
        lines = (line.rstrip() + "\n" for line in file) if delimiter == " " else file
        reader = csv.reader(
            islice(lines, below, None), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        try:
            for written in reader:
                cells = [cell.strip() for cell in written]
                line = below + reader.line_num
                if any(cells[width:]):
                    raise fault(
                        path,
                        line,
                        f"{delimiter.join(written)!r} has {len(cells)} cells under {width} titles. "
                        f"Put quotes around a cell that holds {delimiter!r}, or name every column "
                        "in data.columns.",
                    )
                if any(cells):
                    yield line, cells[:width] + [""] * (width - len(cells))
        except csv.Error as error:
            raise fault(path, below + reader.line_num, f"{error}. Check its quotes.") from None


def read_columns(path: Path, titles: Sequence[str]) -> Iterator[Row]:
    """The cells under these titles, in a file of a standard data set."""
    if not (header := find_header(path, titles[:1])):
        raise fault(path, 1, f"there is no header. Add one with {', '.join(titles)}.")
    keys = list(map(title_key, header.titles))
    for title in titles:
        if keys.count(title) != 1:
            raise fault(path, header.line, f"the header needs one {title} column. Correct it.")
    places = list(map(keys.index, titles))
    for line, cells in rows_of(path, header.delimiter, len(keys), below=header.line):
        yield line, [cells[place] for place in places]


def as_time(text: str) -> float | None:
    """Seconds, from a number or from `[hh:]mm:ss[.s]`."""
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, rest = (float(part.replace(",", ".")) for part in clock.groups("0"))
        return 3600 * hours + 60 * minutes + rest
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None


def seconds(text: str, path: Path, line: int) -> float:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise fault(path, line, f"{text} could be a decimal or thousands. Write it with a point.")
    if (value := as_time(text)) is None:
        raise fault(path, line, f"{text!r} is not a time. Write it as 12.5 or as 1:02:12.5.")
    return value
