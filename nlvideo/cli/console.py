"""Notices, progress and tables. Results go to standard output, and the rest to standard error."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TaskID, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars
from rich.table import Column, Table
from rich.text import Text

from nlvideo.events import Event, Notice, Progress, listening

_PLAIN_SECONDS = 10  # between progress lines, off a terminal
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_out, _err = Console(), Console(stderr=True)


def say(text: str, style: str = "") -> None:
    _out.print(_literal(text, style), soft_wrap=True)


def note(text: str, style: str = "") -> None:
    _err.print(_literal(text, style), soft_wrap=True)


def complain(error: Exception) -> None:
    if isinstance(error, OSError) and error.strerror:
        remedy = (
            "Free some space." if "space" in error.strerror else "Check the path and its rights."
        )
        note(f"Error: {error.filename or 'a file'}: {error.strerror}. {remedy}", "red")
    else:
        note(f"Error: {error}", "red")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = (Column(_literal(title), overflow="fold") for title in header)
    grid = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in rows:
        grid.add_row(*(_literal(str(cell)) for cell in row))
    (_out if _out.is_terminal else Console(width=10_000)).print(grid)


class Display:
    """A listener that shows progress as bars on a terminal, and as plain lines elsewhere."""

    def __init__(self, opening: str) -> None:
        """`opening` is said when training first makes progress."""
        self._opening = opening
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TextColumn("{task.completed}/{task.total} {task.fields[detail]}", markup=False),
            TimeRemainingColumn(),
        )
        self._is_live = _err.is_terminal
        # No refresh thread: loader workers are forked while the bars are up.
        self._bars = Bars(
            *columns,
            console=_err,
            transient=True,
            auto_refresh=False,
            disable=not self._is_live,
            speed_estimate_period=600,
            redirect_stdout=_out.is_terminal,
        )
        self._tasks: dict[str, TaskID] = {}
        self._shown_at = time.monotonic()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Notice):
            note(
                f"Warning: {event.text}" if event.warning else event.text, "yellow" * event.warning
            )
        elif isinstance(event, Progress):
            if self._opening and event.task.startswith("train"):
                note(self._opening)
                self._opening = ""
            self._advance(event)

    def close(self) -> None:
        for task in self._tasks.values():
            self._bars.remove_task(task)
        self._tasks.clear()
        if self._is_live:
            self._bars.stop()

    def _advance(self, progress: Progress) -> None:
        bars, tasks = self._bars, self._tasks
        if progress.task not in tasks:
            if progress.done >= progress.total:
                return
            tasks[progress.task] = bars.add_task(progress.task, completed=progress.done, detail="")
            if self._is_live:
                bars.start()
        task = tasks[progress.task]
        bars.update(task, completed=progress.done, total=progress.total, detail=progress.detail)
        if time.monotonic() - self._shown_at > (0.1 if self._is_live else _PLAIN_SECONDS):
            self._shown_at = time.monotonic()
            if self._is_live:
                bars.refresh()
            else:
                note(_line(progress, bars.tasks[list(tasks).index(progress.task)].time_remaining))
        if progress.done >= progress.total:
            bars.remove_task(tasks.pop(progress.task))
            if not tasks:
                self.close()


@contextmanager
def showing_events(opening: str = "") -> Iterator[Display]:
    with closing(Display(opening)) as display, listening(display):
        yield display


def _line(progress: Progress, seconds_left: float | None) -> str:
    left = "" if seconds_left is None else f"{timedelta(seconds=round(seconds_left))} left"
    parts = f"{progress.task} {progress.done}/{progress.total}", progress.detail, left
    return ", ".join(filter(None, parts))


def _literal(text: str, style: str = "") -> Text:
    """Users' text as text: neither markup nor escape sequences."""
    return Text(_UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text), style)
