"""Copy a data set, layout and annotations included, into MP4 files that decode fast."""

import os
import shutil
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nlvideo.clips import MAX_SIDE
from nlvideo.data.parallel import in_parallel
from nlvideo.data.records import Dataset
from nlvideo.data.tree import ANNOTATIONS, prepared_names, suffix, videos_among, walk
from nlvideo.errors import UserError, VideoError, require_range
from nlvideo.events import Job, Progress
from nlvideo.files import PARTIAL, locked, read_json, replacing, write_json
from nlvideo.video.encode import write_fast_copy
from nlvideo.video.watchdog import watched

_MARKER = ".nlvideo-prepared.json"


class Prepared(NamedTuple):
    written: int
    kept: int  # from an earlier run
    failed: dict[str, str]  # causes, by name


def prepare(source: Path, target: Path, short_side: int, workers: int | None) -> Job[Prepared]:
    require_range("--short-side", short_side, 16, MAX_SIDE)
    files = list(walk(source))
    if not (videos := videos_among(files, source)):
        raise UserError(f"{source} holds no videos. Name the data set's folder.")
    _require_own_folder(source, target, short_side)
    with locked(target):
        write_json(target / _MARKER, {"format": 1, "short_side": short_side})
        for leftover in target.rglob(PARTIAL):
            leftover.unlink()
        for name in files:
            if suffix(name) in ANNOTATIONS and (source / name).is_file():
                with replacing(target / name) as copy:
                    shutil.copyfile(source / name, copy)
        pairs = [(source / name, target / copy) for name, copy in _copy_names(videos).items()]
        pending = [pair for pair in pairs if not _is_current(*pair)]
        failed = {}
        results = in_parallel(partial(_copy, short_side=short_side), pending, workers)
        for done, ((path, _), cause) in enumerate(results, start=1):
            if cause:
                failed[str(path.relative_to(source))] = cause
            yield Progress("prepare", done, len(pending))
    return Prepared(
        len(pending) - len(failed), len(pairs) - len(pending), dict(sorted(failed.items()))
    )


def require_self_contained(dataset: Dataset) -> None:
    for videos in dataset.splits.values():
        for video in videos:
            if os.path.normpath(video.name).startswith(("/", "../")):
                raise UserError(
                    f"The lists name {video.name}, so their copies would still point at the "
                    f"originals. Write the paths relative to {dataset.root}, and within it."
                )


def _require_own_folder(source: Path, target: Path, short_side: int) -> None:
    here, there = source.resolve(), target.resolve()
    if here.is_relative_to(there) or there.is_relative_to(here):
        raise UserError(f"{target} overlaps the source {source}. Choose a folder beside it.")
    if (target / _MARKER).exists():
        if (before := read_json(target / _MARKER)["short_side"]) != short_side:
            raise UserError(
                f"{target} was prepared with --short-side {before}. Use that, or a new folder."
            )
    elif target.exists() and (not target.is_dir() or any(walk(target))):
        raise UserError(f"{target} holds files that could be overwritten. Choose a new folder.")


def _copy_names(videos: list[str]) -> dict[str, str]:
    # Folded, for file systems that ignore case.
    wanted = Counter(prepared_names(name)[0].casefold() for name in videos)
    copies = {}
    for name in videos:
        usual, spelt_out = prepared_names(name)
        copies[name] = usual if wanted[usual.casefold()] == 1 or name == usual else spelt_out
    return copies


def _is_current(source: Path, copy: Path) -> bool:
    """A copy takes its source's time of change, so a replaced source is noticed."""
    return (
        source.exists()
        and copy.exists()
        and int(source.stat().st_mtime) == int(copy.stat().st_mtime)
    )


def _copy(pair: tuple[Path, Path], short_side: int) -> str | None:
    source, copy = pair
    try:
        watched(source, lambda: write_fast_copy(source, copy, short_side))
    except VideoError as error:
        return error.cause
    status = source.stat()
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    return None
