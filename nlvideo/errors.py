"""Errors that are the user's to fix. The command line prints them without a traceback."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path


class UserError(ValueError):
    """Bad input. The message gives the value, the cause and the remedy."""


class VideoError(UserError):
    """A file that cannot be read as a video."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"Cannot read {self.path}: {self.cause}."


class Stopped(Exception):
    """A signal ended the job, and its state is saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def suggest(value: object, choices: Iterable[object]) -> str:
    """A sentence that names the nearest choice, with a leading space; empty if none is near."""
    by_folded_name = {str(choice).casefold(): choice for choice in choices}
    nearest = get_close_matches(str(value).casefold(), by_folded_name, n=1)
    return f" Did you mean {by_folded_name[nearest[0]]}?" if nearest else ""


def some(names: Collection[object], limit: int = 5) -> str:
    """The first few of `names`, and how many more there are."""
    shown = ", ".join(str(name) for name, _ in zip(names, range(limit), strict=False))
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def require_choice(key: str, value: object, choices: Collection[object]) -> None:
    if not any(value == choice and isinstance(value, type(choice)) for choice in choices):
        raise UserError(
            f"{key}={value} is not a choice.{suggest(value, choices)} "
            f"Use one of: {some(choices, 40)}."
        )


def require_range(key: str, value: float, low: float, high: float = float("inf")) -> None:
    if not low <= value <= high:
        remedy = f"{low} or more" if high == float("inf") else f"{low} to {high}"
        raise UserError(f"{key}={value} is out of range; use {remedy}.")


def require_path(what: str, path: Path) -> None:
    if not path.exists():
        gap = next(part for part in (path, *path.parents) if part.parent.exists())
        nearby = get_close_matches(gap.name, [entry.name for entry in gap.parent.glob("*")], n=1)
        remedy = f"Did you mean {gap.with_name(nearby[0])}?" if nearby else "Check the path."
        raise UserError(f"{what} {path} does not exist. {remedy}")
