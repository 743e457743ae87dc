"""From a list's lines to cells with a meaning: by its header, by `data.columns`, or by custom."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from nlvideo.data.config import Column, DataConfig
from nlvideo.data.formats.lists.columns import TITLES, columns_by_title
from nlvideo.data.formats.table import (
    DELIMITERS,
    Row,
    cells_of,
    fault,
    find_header,
    lines_of,
    opening_of,
    rows_of,
)
from nlvideo.data.tree import suffix
from nlvideo.events import tell
from nlvideo.video.file.container import SUFFIXES

Cells = dict[str, str]  # by what each column means
# A row's line and cells, and what set its label apart if no title or key said where that ends.
Meant = tuple[int, Cells, str | None]
Finder = Callable[[str], bool]  # whether a path is a video or a frame folder on disk
_SAMPLE = 1000  # rows
_ENDINGS = "|".join(ending[1:] for ending in SUFFIXES)
_VIDEO_ROW = re.compile(rf'"?(.+\.(?i:{_ENDINGS}))"?(?:([\s,;|]+)(.*))?')
_NAME_THEM = "Name the columns in their order, as in data.columns=[skip,label,path]."


def read_rows(path: Path, config: DataConfig, finds: Finder) -> Iterator[Meant]:
    if path.suffix.lower() == ".jsonl":
        titles, rows = _json_table(path)
        return _meant(path, 1, titles, rows, config.columns, finds)
    if header := find_header(path, TITLES["path"], TITLES["label"]):
        _pass_over(path, [(n, text) for n, text in opening_of(path) if n < header.line])
        rows = rows_of(path, header.delimiter, len(header.titles), below=header.line)
        rows = (row for row in rows if row[1] != header.titles)  # where two lists were joined
        return _meant(path, header.line, header.titles, rows, config.columns, finds)
    if config.columns:
        return _meant(
            path, 1, config.columns, _typed_rows(path, config.columns, finds), config.columns, finds
        )
    return _bare_rows(path, config, finds)


def _meant(
    path: Path,
    header_line: int,
    titles: Sequence[str],
    rows: Iterator[Row],
    typed: Sequence[Column] | None,
    finds: Finder,
) -> Iterator[Meant]:
    sample = list(islice(rows, _SAMPLE))
    while not titles[-1] and len(titles) > len(typed or titles):  # a spreadsheet's empty columns
        titles = titles[:-1]
    if typed and len(typed) != len(titles):
        problem = f"data.columns names {len(typed)} columns, and the list has {', '.join(titles)}."
        raise fault(path, header_line, f"{problem} Write skip for each that is not needed.")
    columns = typed or columns_by_title(path, header_line, titles, sample)
    places = {column: place for place, column in enumerate(columns) if column != "skip"}
    of_files = any(suffix(cells[places["path"]]) in SUFFIXES for _, cells in sample)
    for line, cells in chain(sample, rows):
        name = cells[places["path"]]
        if not name or (of_files and suffix(name) not in SUFFIXES and not finds(name)):
            raise fault(path, line, f"{','.join(cells)!r} names no video. Correct or delete it.")
        yield line, {column: cells[place] for column, place in places.items()}, None


def _json_table(path: Path) -> tuple[list[str], Iterator[Row]]:
    def objects() -> Iterator[tuple[int, dict[str, object]]]:
        for line, text in lines_of(path):
            try:
                value = json.loads(text)
            except (json.JSONDecodeError, RecursionError):
                value = None
            if not isinstance(value, dict):
                raise fault(path, line, "this is no JSON object. Write one on each line.")
            yield line, value

    def cell(value: object) -> str:
        if isinstance(value, list):
            return ";".join(map(cell, value))
        return "" if value is None else str(value).strip()

    titles = list({title: None for _, row in objects() for title in row}) or ["path", "label"]
    return titles, ((line, [cell(row.get(title)) for title in titles]) for line, row in objects())


def _typed_rows(path: Path, columns: Sequence[Column], finds: Finder) -> Iterator[Row]:
    """The rows of a list whose titles are absent or unknown."""
    opening, place = opening_of(path), columns.index("path")

    def names_video(cells: list[str]) -> bool:
        name = cells[place].strip() if len(cells) >= len(columns) else ""
        return suffix(name) in SUFFIXES or finds(name)

    for number, (line, text) in enumerate(opening):
        for delimiter in DELIMITERS:
            if names_video(cells_of(text, delimiter)):
                _pass_over(path, opening[:number])
                return rows_of(path, delimiter, len(columns), below=line - 1)
        if names_video(_spaced_cells(text, columns)):
            _pass_over(path, opening[:number])
            return _spaced_rows(path, islice(lines_of(path), number, None), columns)
    if not opening:
        return iter(())
    line, text = opening[-1]
    problem = f"{text!r} does not fit data.columns=[{','.join(columns)}], or its video is missing."
    raise fault(path, line, f"{problem} {_NAME_THEM}")


def _spaced_rows(
    path: Path, lines: Iterable[tuple[int, str]], columns: Sequence[Column]
) -> Iterator[Row]:
    for line, text in lines:
        if not (cells := _spaced_cells(text, columns)):
            raise fault(path, line, f"{text!r} has fewer cells than data.columns names.")
        yield line, cells


def _spaced_cells(text: str, columns: Sequence[Column]) -> list[str]:
    """Cells parted by spaces. Spare words belong to the path up to its ending, then the label."""
    words, place = text.split(), columns.index("path")
    if (spare := len(words) - len(columns)) < 0:
        return []
    endings = (n for n in range(spare + 1) if suffix(words[place + n].strip('"')) in SUFFIXES)
    in_path = next(endings, spare)
    extra: dict[Column, int] = {"path": in_path, "label": spare - in_path}
    remaining = iter(words)
    return [" ".join(islice(remaining, 1 + extra.get(column, 0))).strip('"') for column in columns]


def _bare_rows(path: Path, config: DataConfig, finds: Finder) -> Iterator[Meant]:
    """`path label`, or for a folder of frames `path count label`."""
    opening = [(line, text, _bare_row(text, finds)) for line, text in opening_of(path)]
    first = next((n for n, (_, _, row) in enumerate(opening) if row and row[3]), 0)
    # Above the first video, a row that ends in a number is one whose folder is missing.
    first = next(
        (n for n in range(first) if opening[n][1].rstrip()[-1].isdigit() and opening[n][2]), first
    )
    _pass_over(path, [(line, text) for line, text, _ in opening[:first]])
    of_folders = any(row and suffix(row[0]) not in SUFFIXES and row[3] for _, _, row in opening)
    has_counts = False
    for line, text in islice(lines_of(path), first, None):
        row = _bare_row(text, finds)
        if not row or not (row[3] or of_folders):
            raise fault(
                path,
                line,
                f"{text!r} names no video or folder of frames. Write rows as `clips/a.mp4 3`. "
                f"For another layout: {_NAME_THEM[0].lower()}{_NAME_THEM[1:]}",
            )
        name, gap, label, _ = row
        if re.search(r"[,;\t|]", name) and not finds(name):
            raise fault(path, line, f"{text!r} has cells before its path. {_NAME_THEM}")
        if suffix(name) not in SUFFIXES and (count := re.fullmatch(r"\d+[\s,;]+(.+)", label)):
            if not has_counts:
                tell(f"{path}: the number after each folder counts its frames, and is not used.")
            label, has_counts = count[1], True
        yield line, {"path": name, "label": label}, gap


def _bare_row(text: str, finds: Finder) -> tuple[str, str, str, bool] | None:
    """The path, the gap after it, the rest, and whether the path is surely that of a video."""
    text = text.strip(" \t\xa0,;")
    if row := _VIDEO_ROW.fullmatch(text):
        return row[1], row[2] or " ", row[3] or "", True
    gaps = list(re.finditer(r'"?[\s,;]+', text))
    for gap in reversed(gaps):
        if finds(name := text[: gap.start()].lstrip('"')):
            return name, gap[0], text[gap.end() :], True
    if finds(text):
        return text, " ", "", True
    return (text[: gaps[0].start()], gaps[0][0], text[gaps[0].end() :], False) if gaps else None


def _pass_over(path: Path, lines: Sequence[tuple[int, str]]) -> None:
    for line, text in lines:
        tell(f"{path}, line {line}: {text.strip(' ,;')!r} is taken as a title, and passed over.")
