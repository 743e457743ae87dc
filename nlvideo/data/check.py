"""Decode a whole data set, and say what is wrong with it."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from av.video.reformatter import VideoReformatter

from nlvideo.clips import Clip
from nlvideo.data.parallel import in_parallel
from nlvideo.data.records import Dataset, Video
from nlvideo.errors import VideoError
from nlvideo.events import Job, Progress
from nlvideo.video.container import decode_all, media_errors
from nlvideo.video.picture import planes
from nlvideo.video.read import index_of
from nlvideo.video.watchdog import watched


@dataclass(frozen=True)
class Facts:
    seconds: float
    fps: float
    size: tuple[int, int]  # width, height
    prepared: bool
    pictures: bytes  # a digest, the same for a copy in another container


@dataclass(frozen=True, kw_only=True)
class Findings:
    classes: dict[str, dict[str, int]]  # videos, by class and split
    videos: dict[str, int]  # listed, by split
    seconds: dict[str, float]  # shortest, median, longest
    sizes: dict[str, int]
    rates: dict[str, int]
    damaged: dict[str, str]  # causes, by name
    missing: list[str]
    short: list[str]
    duplicates: list[list[str]]  # within one split
    duplicates_across_splits: list[list[str]]
    prepare_would_help: bool
    notes: list[str]
    ok: bool


def check(dataset: Dataset, workers: int | None, *, missing_is_normal: bool) -> Job[Findings]:
    listed = [(split, video) for split, videos in dataset.splits.items() for video in videos]
    names = {dataset.root / video.name: video.name for _, video in listed if not video.missing}
    results: dict[str, Facts | str] = {}
    for path, result in in_parallel(examine, names, workers):
        results[names[path]] = result
        yield Progress("check", len(results), len(names))
    healthy = {name: facts for name, facts in results.items() if isinstance(facts, Facts)}
    damaged = {name: cause for name, cause in sorted(results.items()) if isinstance(cause, str)}
    copies: dict[bytes, list[tuple[str, Video]]] = defaultdict(list)
    lengths = {}
    for split, video in listed:
        if facts := healthy.get(video.name):
            copies[facts.pictures].append((split, video))
            if video.start >= facts.seconds:
                damaged[video.title] = f"its part starts after its end at {facts.seconds:g} s"
            else:
                lengths[video.title] = min(video.end, facts.seconds) - video.start
    within, across = _duplicates(copies)
    missing = [video.name for _, video in listed if video.missing]
    spread = np.percentile(list(lengths.values()) or [0], [0, 50, 100]).round(2).tolist()
    return Findings(
        classes={
            name: {split: videos.counts[name] for split, videos in dataset.splits.items()}
            for name in dataset.classes
        },
        videos={split: len(videos) for split, videos in dataset.splits.items()},
        seconds=dict(zip(("shortest", "median", "longest"), spread, strict=True)),
        sizes=dict(Counter(f"{f.size[0]}x{f.size[1]}" for f in healthy.values()).most_common()),
        rates=dict(Counter(f"{f.fps:.4g}" for f in healthy.values()).most_common()),
        damaged=damaged,
        missing=missing,
        short=[name for name, seconds in lengths.items() if seconds <= Clip().span],
        duplicates=within,
        duplicates_across_splits=across,
        prepare_would_help=sum(not f.prepared for f in healthy.values()) > len(healthy) / 2,
        notes=list(dataset.notes),
        # Where the split is yet to be drawn, any duplicate may land on both sides of it.
        ok=bool(healthy)
        and not (damaged or across or (within and dataset.unsplit))
        and (missing_is_normal or not missing),
    )


def examine(path: Path) -> Facts | str:
    """The facts of a file that decodes whole, or the cause of its failure."""

    def work() -> Facts | str:
        index, digest, count = index_of(path), hashlib.blake2b(digest_size=16), 0
        converter = VideoReformatter()
        with media_errors(path):
            for count, frame in enumerate(decode_all(path, strict=True), start=1):  # noqa: B007
                for plane in planes(converter.reformat(frame, format="yuv420p", threads=1)):
                    digest.update(plane[::4].tobytes())
        if count != len(index):
            return f"it is damaged: {count} of its {len(index)} frames decode"
        size = index.display.width, index.display.height
        return Facts(index.duration, count / index.duration, size, index.prepared, digest.digest())

    try:
        return watched(path, work)
    except VideoError as error:
        return error.cause


def _duplicates(
    copies: dict[bytes, list[tuple[str, Video]]],
) -> tuple[list[list[str]], list[list[str]]]:
    """Groups of records that show the same footage: those within a split, and those across."""
    within, across = [], []
    for records in copies.values():
        groups: list[list[tuple[str, Video]]] = []
        end = 0.0
        for split, video in sorted(records, key=lambda record: record[1].start):
            if video.start >= end:
                groups.append([])
            groups[-1].append((split, video))
            end = max(end, video.end)
        for group in groups:
            titles = [video.title for _, video in group]
            if len({split for split, _ in group}) > 1:
                across.append(titles)
            elif len({(video.start, video.end) for _, video in group}) < len(group):
                within.append(titles)
    return within, across
