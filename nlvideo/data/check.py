"""Decode a whole data set, and say what is wrong with it."""

import hashlib
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
from av.video.reformatter import VideoReformatter

from nlvideo.clips import Clip
from nlvideo.data import looks
from nlvideo.data.config import DataConfig, SplitName
from nlvideo.data.formats import read_dataset
from nlvideo.data.groups import shared_groups
from nlvideo.data.records import Dataset, Video
from nlvideo.data.sampling import Part, part_of
from nlvideo.data.workers import in_workers, usable_cores
from nlvideo.errors import VideoError
from nlvideo.events import Event, Notice, Progress, emit, listening
from nlvideo.video.file import VideoFile
from nlvideo.video.file.container import media_errors
from nlvideo.video.picture import make_convertible, planes
from nlvideo.video.watchdog import watched

Placed = tuple[SplitName, Video, Part]  # a video's split, its record, and its stretch of the file


@dataclass(frozen=True, kw_only=True)
class Facts:
    """Of one file or frame folder that can be read."""

    fps: float
    size: tuple[int, int]  # width, height
    prepared: bool
    pictures: bytes  # a digest, the same for a copy in another container
    flaw: str | None
    parts: list[Part | str]  # for each of its records, the stretch that it means or what is wrong


@dataclass(frozen=True, kw_only=True)
class Findings:
    classes: dict[str, dict[str, int]]  # videos, by class and split
    videos: dict[str, int]  # listed, by split
    seconds: dict[str, float]  # shortest, median, longest
    sizes: dict[str, int]
    rates: dict[str, int]
    damaged: dict[str, str]  # causes, by name; training and prediction cannot read these
    flawed: dict[str, str]  # these they can
    missing: list[str]
    short: list[str]
    duplicates: list[list[str]]  # within one split
    duplicates_across_splits: list[list[str]]
    groups: int
    groups_across_splits: dict[str, list[str]]
    look_alikes_across_splits: list[list[str]]
    prepare_would_help: bool
    notes: list[str]
    ok: bool


def check(config: DataConfig, workers: int | None) -> Findings:
    heard: list[Event] = []
    with listening(heard.append):
        dataset = read_dataset(config)
        dataset.first_number()
    notes = [event.text for event in heard if isinstance(event, Notice)]
    records: dict[str, list[tuple[SplitName, Video]]] = defaultdict(list)
    for split, videos in dataset.splits.items():
        for video in videos.present():
            records[video.name].append((split, video))
    healthy, damaged = _examine_all(dataset, records, workers)
    copies: dict[bytes, list[Placed]] = defaultdict(list)
    for name, facts in healthy.items():
        for (split, video), part in zip(records[name], facts.parts, strict=True):
            if isinstance(part, str):
                damaged[video.title] = part
            else:
                copies[facts.pictures].append((split, video, part))
    lengths = {video.title: part.seconds for same in copies.values() for _, video, part in same}
    spread = np.percentile(list(lengths.values()) or [0], [0, 50, 100]).round(2).tolist()
    within, across = _duplicates(copies)
    missing = [
        video.name for videos in dataset.splits.values() for video in videos if video.missing
    ]
    counts = {split: videos.counts for split, videos in dataset.splits.items()}
    shared = shared_groups(dataset)
    faults = damaged or across or shared or (missing and not dataset.expects_missing)
    return Findings(
        classes={name: {split: c[name] for split, c in counts.items()} for name in dataset.classes},
        videos={split: len(videos) for split, videos in dataset.splits.items()},
        seconds=dict(zip(("shortest", "median", "longest"), spread, strict=True)),
        sizes=dict(Counter(f"{f.size[0]}x{f.size[1]}" for f in healthy.values()).most_common()),
        rates=dict(Counter(f"{f.fps:.4g}" for f in healthy.values()).most_common()),
        damaged=dict(sorted(damaged.items())),
        flawed={name: facts.flaw for name, facts in healthy.items() if facts.flaw},
        missing=missing,
        short=[name for name, seconds in lengths.items() if seconds <= Clip().span],
        duplicates=within,
        duplicates_across_splits=across,
        groups=len({video.group for same in records.values() for _, video in same} - {""}),
        groups_across_splits=shared,
        look_alikes_across_splits=_look_alikes(dataset, notes),
        prepare_would_help=sum(not f.prepared for f in healthy.values()) > len(healthy) / 2,
        notes=notes,
        ok=bool(healthy) and not faults,
    )


def _examine_all(
    dataset: Dataset, records: dict[str, list[tuple[SplitName, Video]]], workers: int | None
) -> tuple[dict[str, Facts], dict[str, str]]:
    healthy, damaged = {}, {}

    def examine(name: str) -> Facts | str:
        try:
            return watched(name, partial(_examine, dataset, [video for _, video in records[name]]))
        except VideoError as error:
            return error.cause

    with closing(in_workers(examine, records, workers or usable_cores(), ahead=64)) as results:
        for done, (name, result) in enumerate(zip(records, results, strict=True), start=1):
            if isinstance(result, str):
                damaged[name] = result
            else:
                healthy[name] = result
            emit(Progress("check", done, len(records)))
    return healthy, damaged


def _examine(dataset: Dataset, videos: list[Video]) -> Facts:
    """It reads through the same code as training and prediction, so the three agree."""
    source = dataset.open(videos[0])
    timeline = source.timeline
    digest = hashlib.blake2b()
    converter = VideoReformatter()
    painted_over = 0
    with media_errors(source.name):
        for frame in source.frames(range(len(timeline))):
            painted_over += frame.is_corrupt
            make_convertible(frame)
            for plane in planes(converter.reformat(frame, format="yuv420p", threads=1)):
                digest.update(plane[::4].tobytes())
    parts: list[Part | str] = []
    for video in videos:
        try:
            parts.append(part_of(source, video))
        except VideoError as error:
            parts.append(error.cause)
    damage = f"the decoder paints over damage in {painted_over:,} of its frames"
    return Facts(
        fps=len(timeline) / (timeline.end - float(timeline.times[0])),
        size=(timeline.display.width, timeline.display.height),
        prepared=isinstance(source, VideoFile) and source.prepared,
        pictures=digest.digest()[:16],
        flaw=timeline.flaw or (damage if painted_over else None),
        parts=parts,
    )


def _duplicates(copies: dict[bytes, list[Placed]]) -> tuple[list[list[str]], list[list[str]]]:
    """Sets of records that show the same footage: those within a split, and those across."""
    within, across = [], []
    for records in copies.values():
        overlapping: list[list[Placed]] = []
        latest = -1.0
        for record in sorted(records, key=lambda record: record[2].earliest):
            if record[2].earliest > latest:
                overlapping.append([])
            overlapping[-1].append(record)
            latest = max(latest, record[2].latest)
        for same in overlapping:
            titles = [video.title for _, video, _ in same]
            if len({split for split, _, _ in same}) > 1:
                across.append(titles)
            elif len({part for _, _, part in same}) < len(same):
                within.append(titles)
    return within, across


def _look_alikes(dataset: Dataset, notes: list[str]) -> list[list[str]]:
    """Each held-out video that resembles one of an earlier split, after the closest of those."""
    if len(dataset.splits) < 2:
        return []
    if sum(map(len, dataset.splits.values())) > looks.MAX_COMPARED:
        notes.append(f"Above {looks.MAX_COMPARED:,} videos, looks are not compared.")
        return []
    splits = [(videos, looks.looks_of(dataset, videos)) for videos in dataset.splits.values()]
    pairs = []
    for (earlier, earlier_looks), (later, later_looks) in combinations(splits, 2):
        for video, likeness in zip(later, later_looks @ earlier_looks.T, strict=True):
            closest = earlier[int(likeness.argmax())]
            if likeness.max() > looks.ALIKE and closest.title != video.title:
                pairs.append([closest.title, video.title])
    return pairs
