"""Files that are written whole or not at all, whose they are, locks, and text."""

import csv
import errno
import fcntl
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from nlvideo.errors import UserError, require_path
from nlvideo.events import warn

PARTIAL = ".nlvideo-*.partial"
_thread_locks: dict[Path, threading.Lock] = {}


class FolderBusy(UserError):
    """Another job holds a folder, so nothing may be written there, not even this error."""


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


def link(original: Path, path: Path) -> bool:
    """Give a file a second name, if its file system allows. We never change a file in place."""
    try:
        with replacing(path) as partial:
            partial.unlink()
            partial.hardlink_to(original)
    except OSError:
        return False
    return True


def require_ours(path: Path, is_ours: Callable[[Path], bool], remedy: str) -> None:
    """The one rule for output that the user did not name: only our own files are replaced."""
    if os.path.lexists(path) and not (path.is_file() and is_ours(path)):
        raise UserError(f"{path} was not written by nlvideo, and could be overwritten. {remedy}")


def opens_with(*marks: bytes) -> Callable[[Path], bool]:
    """A test for files that have one of `marks` near their start."""

    def has_mark(path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(4096)
        return any(mark in start for mark in marks)

    return has_mark


@contextmanager
def locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Keep other processes and threads from writing `folder`. The lock dies with its holder."""
    folder.mkdir(parents=True, exist_ok=True)
    busy = FolderBusy(f"Another job is writing {folder}. Wait for it, or choose another folder.")
    among_threads = _thread_locks.setdefault(folder.resolve(), threading.Lock())
    if not among_threads.acquire(blocking=wait):
        raise busy
    try:
        with (folder / ".lock").open("a") as handle:
            try:
                # Unlike flock, this lock is not inherited by forked loader workers.
                fcntl.lockf(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    raise busy from None
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
                warn(f"The file system of {folder} has no locks. Start only one job there.")
            else:
                for leftover in folder.glob(PARTIAL):
                    leftover.unlink()
            yield
    finally:
        among_threads.release()


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("NLVIDEO_CACHE") or home / "nlvideo").expanduser()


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
