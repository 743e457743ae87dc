"""`split.csv`: which video was in which split, and the fingerprints that are made of that."""

import csv
import hashlib
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from nlvideo.data.config import SplitName
from nlvideo.data.footage import Identity
from nlvideo.data.records import Video
from nlvideo.digests import digest_of
from nlvideo.errors import UserError
from nlvideo.files import reading, spreadsheet_safe, write_csv
from nlvideo.runs.folder import SPLIT

SEEN = "seen-"  # before a split's name: the video was trained on, so it is left out of the scores
_PART = re.compile(r"(.*)@([\d.e+]+)-([\d.e+]+|inf)(f?)")


class Row(NamedTuple):
    """Version 1 had the first four columns."""

    split: str
    video: str
    label: str
    bytes: str = ""  # this and the footage are empty until the file has been read
    group: str = ""
    footage: str = ""

    @classmethod
    def of(cls, split: str, video: Video, identity: Identity | None) -> "Row":
        """As it reads when it comes back from the file."""
        title, label, group = map(_as_stored, (video.title, ";".join(video.labels), video.group))
        size, digest = (str(identity.size), identity.digest) if identity else ("", "")
        return cls(split, title, label, size, group, digest)

    @property
    def own_split(self) -> SplitName:
        return self.split.removeprefix(SEEN)  # type: ignore[return-value]

    @property
    def as_video(self) -> Video:
        if not (part := _PART.fullmatch(self.video)):
            return Video(self.video)
        return Video(part[1], start=float(part[2]), end=float(part[3]), in_frames=bool(part[4]))


def read_rows(folder: Path) -> Iterator[Row]:
    with reading(folder / SPLIT) as file:
        rows = csv.reader(file)
        for cells in filter(None, rows):
            if not 4 <= len(cells) <= len(Row._fields):
                raise UserError(f"{folder / SPLIT}, line {rows.line_num}, is damaged. Restore it.")
            if rows.line_num > 1:
                yield Row(*cells)


def write_rows(folder: Path, rows: Iterable[Row]) -> None:
    write_csv(folder / SPLIT, Row._fields, rows)


def fingerprint(videos: Iterable[tuple[Video, Identity]]) -> str:
    """Of each video's footage and labels. Neither names nor the order change it."""
    total = 0
    for video, identity in videos:
        what = identity.digest or video.name, video.start, video.end, video.in_frames
        total += int(digest_of(what, video.labels, video.spans), 16)
    return f"{total % 2**64:016x}"


def listing_fingerprint(videos: Iterable[Video]) -> str:
    """Version 1's fingerprint of one split: of names and labels."""
    digest = hashlib.sha256()
    for video in videos:
        has_part = video.start or video.spans or video.end < math.inf
        part = (video.start, video.end, video.spans) if has_part else ""
        line = f"{video.name}|{';'.join(video.labels)}|{video.missing}|{part}\n"
        digest.update(line.encode(errors="replace"))
    return digest.hexdigest()[:16]


def _as_stored(text: str) -> str:
    return str(spreadsheet_safe(text)).encode(errors="backslashreplace").decode()
