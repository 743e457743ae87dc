"""Errors that are the user's to fix. The command line prints them without a traceback."""

import math
import signal
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice
from pathlib import Path


class UserError(ValueError):
    """Bad input. The message gives the value, the cause and the remedy."""


class VideoError(UserError):
    """A file or folder that cannot be read as a video."""

    def __init__(self, path: Path | str, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"Cannot read {self.path}: {self.cause}."


class WorkerDied(UserError):
    """A helper process ended without an answer. The process that it served is unharmed."""


class Stopped(KeyboardInterrupt):
    """A signal ended the job, after its state was saved. `except Exception` lets it pass."""

    def __init__(self, signal_number: int, folder: Path | None = None) -> None:
        super().__init__(signal_number, folder)
        self.signal_number, self.folder = signal_number, folder

    def __str__(self) -> str:
        return f"Stopped by {signal.Signals(self.signal_number).name}."


def suggest(value: object, choices: Iterable[object]) -> str:
    """A sentence that names the nearest choice, with a leading space; empty if none is near."""
    by_lower_case = {str(choice).casefold(): choice for choice in choices}
    nearest = get_close_matches(str(value).casefold(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def first_few(names: Collection[object], limit: int = 5) -> str:
    """The first few of `names`, and how many more there are."""
    shown = ", ".join(map(str, islice(names, limit)))
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """As in "1 video" and "2,000 videos"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def require_choice(key: str, value: object, choices: Collection[object]) -> None:
    if not any(value == choice and isinstance(value, type(choice)) for choice in choices):
        raise UserError(
            f"{key}={value} is not a choice.{suggest(value, choices)} "
            f"Use one of: {first_few(choices, 40)}."
        )


def require_range(key: str, value: float, low: float, high: float = math.inf) -> None:
    if not low <= value <= high or value == math.inf:
        remedy = f"{low} or more" if high == math.inf else f"{low} to {high}"
        raise UserError(f"{key}={value} is out of range; use {remedy}.")


def require_path(what: str, path: Path) -> None:
    if not path.exists():
        gap = next(part for part in (path, *path.parents) if part.parent.exists())
        nearby = get_close_matches(gap.name, [entry.name for entry in gap.parent.glob("*")], n=1)
        remedy = f"Did you mean {gap.with_name(nearby[0])}?" if nearby else "Check the path."
        raise UserError(f"{what} {path} does not exist. {remedy}")
