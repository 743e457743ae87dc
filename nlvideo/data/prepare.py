"""Copy a data set, layout and annotations included, into MP4 files that decode fast."""

import os
import shutil
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from nlvideo.clips import MAX_SIDE
from nlvideo.data.census import identities_of
from nlvideo.data.prepared_folder import PreparedFolder
from nlvideo.data.records import Dataset, Video
from nlvideo.data.tree import (
    ANNOTATIONS,
    name_assumed_rate,
    name_the_rest,
    prepared_names,
    suffix,
    videos_among,
    walk,
)
from nlvideo.data.workers import in_workers, usable_cores
from nlvideo.errors import UserError, VideoError, require_range
from nlvideo.events import Progress, emit
from nlvideo.files import PARTIAL, locked, replacing
from nlvideo.video.encode import write_fast_copy
from nlvideo.video.file.trailer import Trailer, append_trailer, read_trailer
from nlvideo.video.read import open_source
from nlvideo.video.watchdog import watched


class Prepared(NamedTuple):
    written: int
    kept: int  # from an earlier run
    failed: dict[str, str]  # causes, by name


class _Copy(NamedTuple):
    source: Path
    path: Path
    origin: str  # the source's digest


class _Outcome(NamedTuple):
    state: Literal["written", "kept", "failed"]
    cause: str = ""


def prepare(
    source: Path, target: Path, short_side: int, fps: float | None, workers: int | None
) -> Prepared:
    require_range("--short-side", short_side, 16, MAX_SIDE)
    files = list(walk(source))
    if not (videos := [name for name in videos_among(files) if name]):
        raise UserError(f"{source} holds no videos. Name the data set's folder.")
    folder = PreparedFolder(target, source, short_side, fps)
    annotations = [
        name for name in files if suffix(name) in ANNOTATIONS and (source / name).is_file()
    ]
    name_the_rest(source, files, videos + annotations)
    name_assumed_rate(iter(videos), fps, "data.fps")
    identities = identities_of(source, [Video(name) for name in videos])
    names = _copy_names(videos)
    copies = {
        names[name]: _Copy(source / name, target / names[name], identity.digest)
        for name, identity in zip(videos, identities, strict=True)
    }
    with locked(target):
        folder.claim({name: copy.origin for name, copy in copies.items()})
        for leftover in target.rglob(PARTIAL):
            leftover.unlink()
        folder.copy_annotations(annotations)

        def update(copy: _Copy) -> _Outcome:
            try:
                return watched(copy.source, lambda: _update(copy, folder, short_side, fps))
            except VideoError as error:
                return _Outcome("failed", error.cause)

        outcomes: list[_Outcome] = []
        with closing(
            in_workers(update, copies.values(), workers or usable_cores(), ahead=64)
        ) as done:
            for outcome in done:
                outcomes.append(outcome)
                emit(Progress("prepare", len(outcomes), len(copies)))
        folder.name_what_was_set_aside()
    states = Counter(outcome.state for outcome in outcomes)
    failed = {name: o.cause for name, o in zip(videos, outcomes, strict=True) if o.cause}
    return Prepared(states["written"], states["kept"], failed)


def require_self_contained(dataset: Dataset) -> None:
    for videos in dataset.splits.values():
        for video in videos:
            if os.path.normpath(video.name).startswith(("/", "../")):
                raise UserError(
                    f"The lists name {video.name}, so their copies would still point at the "
                    f"originals. Write the paths relative to {dataset.root}, and within it."
                )


def _copy_names(videos: list[str]) -> dict[str, str]:
    # In lower case, for file systems that ignore case.
    wanted = Counter(prepared_names(name)[0].casefold() for name in videos)
    copies = {}
    for name in videos:
        usual, spelt_out = prepared_names(name)
        copies[name] = usual if wanted[usual.casefold()] == 1 or name == usual else spelt_out
    return copies


def _update(copy: _Copy, folder: PreparedFolder, short_side: int, fps: float | None) -> _Outcome:
    if os.path.lexists(copy.path):
        if not (trailer := read_trailer(copy.path) if copy.path.is_file() else None):
            return _Outcome("failed", f"{copy.path} is in the way, and was not written by nlvideo")
        if trailer.origin == copy.origin or (not trailer.origin and _adopt(copy, trailer, fps)):
            return _Outcome("kept")
        open_source(copy.source, fps)  # a source that cannot be read leaves its old copy in place
        folder.set_aside(copy.path)
    write_fast_copy(open_source(copy.source, fps), copy.path, short_side, copy.origin)
    return _Outcome("written")


def _adopt(copy: _Copy, trailer: Trailer, fps: float | None) -> bool:
    """Give a version-1 copy its origin, if it has the source's time of change and its timeline.

    Its size and its own digest stay as they are, so runs that were trained on it still know it.
    """
    timeline = open_source(copy.source, fps).timeline
    status = copy.path.stat()
    same_times = len(timeline) == len(trailer.timeline) and np.allclose(
        np.diff(timeline.times), np.diff(trailer.timeline.times), atol=1e-3
    )
    if int(copy.source.stat().st_mtime) != int(status.st_mtime) or not same_times:
        return False
    on_a_players_clock = replace(timeline, display=trailer.timeline.display)
    with replacing(copy.path) as partial:
        shutil.copyfile(copy.path, partial)
        os.truncate(partial, trailer.start)
        append_trailer(
            partial, Trailer(on_a_players_clock, trailer.index, copy.origin), status.st_size
        )
    return True
