"""CSV files with a header, as spreadsheets save them."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from nlvideo.errors import UserError
from nlvideo.files import reading

MAX_ROWS = 10_000_000
Columns = Mapping[str, Sequence[str]]  # each column's accepted titles


def fault(path: Path, line: int, problem: str) -> UserError:
    return UserError(f"{path}, line {line}: {problem}")


def require_row_limit(path: Path) -> None:
    with reading(path) as file:
        lines = 0
        while chunk := file.read(1 << 22):
            lines += chunk.count("\n")
            if lines > MAX_ROWS + 1:
                raise UserError(f"{path} has over {MAX_ROWS:,} rows, the limit. Use a part of it.")


def find_header(path: Path, titles: Sequence[str]) -> str | None:
    """The delimiter of a header that has one of `titles`; None if the file has no such header."""
    with reading(path) as file:
        lines = ((n, line) for n, line in enumerate(file, start=1) if line.strip(',;\t\n "'))
        opening = [(n, line) for n, line in islice(lines, 20) if not line.startswith("sep=")]
    for number, line in opening:
        for delimiter in ",;\t|":
            cells = [_title(cell) for cell in line.split(delimiter)]
            if len(cells) > 1 and any(title in cells for title in titles):
                if number != opening[0][0]:
                    raise fault(
                        path,
                        opening[0][0],
                        f"this stands above the header on line {number}. Delete it.",
                    )
                return delimiter
    return None


def read_table(
    path: Path, required: Columns, optional: Columns | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line, and its cells in the order asked for; empty for an absent column."""
    columns = {**required, **(optional or {})}
    delimiter = find_header(path, next(iter(required.values())))
    if delimiter is None:
        raise fault(path, 1, f"there is no header. Add one with {', '.join(required)}.")
    with reading(path) as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            rows = (row for row in reader if "".join(row).strip() and row[0] != "sep=")
            header = [_title(cell) for cell in next(row for row in rows if len(row) > 1)]
            places = [
                _place(path, reader.line_num, header, name, columns[name]) for name in columns
            ]
            for name, place in zip(required, places, strict=False):
                if place < 0:
                    raise fault(path, reader.line_num, f"the header has no {name} column. Add it.")
            for row in rows:
                if any(cell.strip() for cell in row[len(header) :]):
                    problem = f"{len(row)} cells under {len(header)} titles."
                    remedy = f"Put quotes around a cell that holds {delimiter!r}."
                    raise fault(path, reader.line_num, f"{problem} {remedy}")
                yield reader.line_num, [row[p].strip() if 0 <= p < len(row) else "" for p in places]
        except csv.Error as error:
            raise fault(path, reader.line_num, f"{error}. Check its quotes.") from None


def seconds(text: str, path: Path, line: int) -> float:
    whole, comma, fraction = text.partition(",")
    if comma and len(fraction) == 3 and whole != "0":
        raise fault(path, line, f"{text} could be a decimal or thousands. Write it with a point.")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = -1.0
    if not 0 <= value < float("inf"):
        raise fault(path, line, f"{text!r} is not a time. Give seconds, such as 12.5.")
    return value


def _title(cell: str) -> str:
    return cell.strip().strip('"').strip().casefold().replace(" ", "_").replace("-", "_")


def _place(path: Path, line: int, header: list[str], name: str, titles: Sequence[str]) -> int:
    for title in titles:
        if header.count(title) > 1:
            raise fault(path, line, f"two columns are called {title}. Keep one {name} column.")
        if title in header:
            return header.index(title)
    return -1
