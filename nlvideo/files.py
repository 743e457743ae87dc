"""Files that are written whole or not at all, locks, and text in and out."""

import csv
import errno
import fcntl
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from nlvideo.errors import UserError, require_path

PARTIAL = ".nlvideo-*.partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a hidden file to write, which becomes `path` only once it is whole and on disk."""
    if path.is_dir():
        raise UserError(f"Cannot write {path}: it is a folder. Name a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL.replace("*", os.urandom(6).hex()))
    try:
        partial.touch()
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Keep other processes from writing `folder`. The lock dies with its holder."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as handle:
        try:
            # Unlike flock, this lock is not inherited by forked loader workers.
            fcntl.lockf(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
            raise UserError(
                f"Another job is writing {folder}. Wait for it, or choose another folder."
            ) from None
        for leftover in folder.glob(PARTIAL):
            leftover.unlink()
        yield


@contextmanager
def reading(path: Path) -> Iterator[TextIO]:
    require_path("The file", path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_text(path: Path) -> str:
    with reading(path) as file:
        return file.read()


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {error.lineno}: this is not JSON ({error.msg}). Restore the file."
        ) from None


def read_names(path: Path) -> tuple[str, ...]:
    """Class names, one a line."""
    names: dict[str, int] = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if (name := line.strip()) and names.setdefault(name, number) != number:
            raise UserError(f"{path}, line {number}: {name} is there twice. Name each class once.")
    return tuple(names)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(map(spreadsheet_safe, row) for row in rows)


def spreadsheet_safe(cell: object) -> object:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
