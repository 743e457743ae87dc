"""Class names: when two spellings are one class, and what a label's number counts from."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator

from nlvideo.events import warn


def nfc(text: str) -> str:
    """macOS spells an accent as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", text)


def loosely(name: str) -> str:
    """A name without its letter case, its choice of spaces or underscores, and a final stop."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip(". ").casefold()


def spelt_alike(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Pairs of class names that may well be one class, typed in two ways."""
    seen: dict[str, str] = {}
    for name in names:
        if (first := seen.setdefault(loosely(name), name)) != name:
            yield first, name


def first_label(used: Collection[int], classes: int | None, typed: int | None) -> int:
    """Whether the labels count from 0 or from 1. `classes` is how many there are, if known."""
    if typed is not None or not used or min(used) == 0:
        return typed or 0
    if max(used) == classes:
        return 1
    warn(
        "No row has the label 0. Labels are taken to count from 0 all the same. "
        "If they count from 1, add data.first_label=1."
    )
    return 0
