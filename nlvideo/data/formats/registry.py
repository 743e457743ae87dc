"""The formats, by name."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from nlvideo.data.config import DataConfig
from nlvideo.data.records import Dataset

Reader = Callable[[Path, DataConfig], Dataset]


class Format(NamedTuple):
    read: Reader
    flip: bool  # whether `data=NAME` turns `data.flip` on
    sign: str | None  # a pattern for the path of an annotation file that only this format has


FORMATS: dict[str, Format] = {}


def data_format(
    name: str, *, flip: bool = False, sign: str | None = None
) -> Callable[[Reader], Reader]:
    """Make a function the reader of `data=NAME`."""

    def register(read: Reader) -> Reader:
        FORMATS[name] = Format(read, flip, sign)
        return read

    return register
