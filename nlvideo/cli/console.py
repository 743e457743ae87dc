"""Notices, progress and tables. Results go to standard output, and the rest to standard error."""

import re
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, nullcontext
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, TaskID, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars
from rich.table import Column, Table
from rich.text import Text

from nlvideo.events import Job, Notice, Progress

Result = TypeVar("Result")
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


def watch(job: Job[Result], *, quiet: bool = False, opening: str = "") -> Result:
    """Run a job, showing its progress as bars on a terminal and as plain lines elsewhere.

    `opening` is said once the job has accepted its input.
    """
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TextColumn("{task.completed}/{task.total} {task.fields[detail]}", markup=False),
        TimeRemainingColumn(),
    )
    live = _err.is_terminal and not quiet
    # No refresh thread: loader workers are forked while the bars are up.
    bars = Bars(
        *columns,
        console=_err,
        transient=True,
        auto_refresh=False,
        disable=not live,
        speed_estimate_period=600,
        redirect_stdout=_out.is_terminal,
    )
    tasks: dict[str, TaskID] = {}
    shown = time.monotonic()
    with closing(job), bars if live else nullcontext():
        while True:
            try:
                event = next(job)
            except StopIteration as end:
                return end.value
            if quiet:
                continue
            if opening:
                note(opening)
                opening = ""
            if isinstance(event, Notice):
                note(
                    f"Warning: {event.text}" if event.warning else event.text,
                    "yellow" * event.warning,
                )
                continue
            if event.task not in tasks:
                tasks[event.task] = bars.add_task(event.task, completed=event.done, detail="")
            bars.update(
                tasks[event.task], completed=event.done, total=event.total, detail=event.detail
            )
            if time.monotonic() - shown > (0.1 if live else _PLAIN_SECONDS):
                shown = time.monotonic()
                if live:
                    bars.refresh()
                else:
                    note(_line(event, bars.tasks[list(tasks).index(event.task)].time_remaining))
            if event.done >= event.total:
                bars.remove_task(tasks.pop(event.task))


def _line(progress: Progress, seconds_left: float | None) -> str:
    left = "" if seconds_left is None else f"{timedelta(seconds=round(seconds_left))} left"
    parts = f"{progress.task} {progress.done}/{progress.total}", progress.detail, left
    return ", ".join(filter(None, parts))


def _literal(text: str, style: str = "") -> Text:
    """Users' text as text: neither markup nor escape sequences."""
    return Text(_UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text), style)
