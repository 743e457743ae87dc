"""Divide videos for training and validation, so that no recording lies on both sides."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from nlvideo.data import looks as appearance
from nlvideo.data.census import identities_of
from nlvideo.data.config import DataConfig, SplitName
from nlvideo.data.footage import Identity, Seen
from nlvideo.data.labels import nfc
from nlvideo.data.partition import Group, class_sizes, deal_folds, hold_out
from nlvideo.data.records import Dataset, Video, VideoList
from nlvideo.data.tree import stem
from nlvideo.digests import digest_of
from nlvideo.errors import UserError, counted
from nlvideo.events import tell, warn

# With more videos, reading them all would delay the first step, so their names stand in for their
# content. Copies that then fall on both sides are left out of the scores.
MAX_READ_FIRST = 50_000
_STRICTER = (appearance.ALIKE, 0.8, 0.9, 0.95, 0.99)
_HOW_TO_GROUP = "Name the recordings with data.group=PATTERN, a group column or sub-folders."
Members = list[list[int]]  # the videos of each group


def needs_dividing(dataset: Dataset, config: DataConfig) -> bool:
    return len(dataset.splits) == 1 or bool(config.folds)


def divide(dataset: Dataset, config: DataConfig, seen: Seen) -> Dataset:
    """Hold out a share, or a fold. What the starting weights have `seen` stays in training."""
    pool = _pooled(dataset)
    videos = list(pool)
    small = len(videos) <= MAX_READ_FIRST
    identities = identities_of(dataset.root, videos) if small else [Identity()] * len(videos)
    files = [i.digest or nfc(stem(v.name)) for v, i in zip(videos, identities, strict=True)]
    members = _by_names_and_content(videos, files)
    ungrouped = [number for number, video in enumerate(videos) if not video.group]
    looks = None
    if ungrouped and len(videos) > appearance.MAX_COMPARED:
        tell(f"Above {appearance.MAX_COMPARED:,} videos, looks are not compared. {_HOW_TO_GROUP}")
    elif ungrouped:
        looks = appearance.looks_of(dataset, [videos[number] for number in ungrouped])
        members = _with_look_alikes(members, videos, ungrouped, looks)

    def shuffled(numbers: list[int]) -> str:
        """The same on every machine, and for any names."""
        return digest_of(config.split_seed, min((files[n], videos[n].start) for n in numbers))

    members.sort(key=shuffled)
    known = [seen.includes(dataset, v, i) for v, i in zip(videos, identities, strict=True)]
    groups = [_summary(numbers, videos, any(known[n] for n in numbers)) for numbers in members]
    held_out = np.zeros(len(videos), bool)
    held_out[[n for group in _choose(dataset, config, groups) for n in members[group]]] = True
    how = f"fold {config.fold} of 0 to {config.folds - 1}, " if config.folds else ""
    tell(
        f"Found {counted(len(members), 'group')} among {len(videos):,} videos, and held out "
        f"{counted(int(held_out.sum()), 'video')} for validation ({how}by "
        f"data.split_seed={config.split_seed})."
    )
    if looks is not None:
        _name_unseparated(looks, held_out[ungrouped])
    pool = pool.regrouped(_group_names(members, videos))
    splits: dict[SplitName, VideoList] = {"train": pool.take(~held_out), "val": pool.take(held_out)}
    return replace(dataset, splits=splits, unsplit=False)


def _pooled(dataset: Dataset) -> VideoList:
    if "test" in dataset.splits:
        tell("Cross-validation leaves the test split alone: it is neither trained on nor scored.")
    if "val" not in dataset.splits:
        return dataset.splits["train"]
    tell("Cross-validation pools the train and val splits.")
    return VideoList(chain(dataset.splits["train"], dataset.splits["val"].present()))


def _by_names_and_content(videos: Sequence[Video], files: Sequence[str]) -> Members:
    """A named group stays together, and so do identical clips and a file's ungrouped parts."""
    named: dict[Hashable, list[int]] = defaultdict(list)
    for number, (video, file) in enumerate(zip(videos, files, strict=True)):
        named[video.group or (file,)].append(number)
    if len(set(files)) == len(files):
        return list(named.values())
    identical: dict[Hashable, list[int]] = defaultdict(list)
    for number, (video, file) in enumerate(zip(videos, files, strict=True)):
        identical[file, video.start, video.end].append(number)
    return _joined(len(videos), chain(named.values(), identical.values()))


def _with_look_alikes(
    members: Members, videos: Sequence[Video], compared: list[int], looks: appearance.Looks
) -> Members:
    """Where one camera makes everything alike, likeness is judged more strictly, or not at all."""
    classes = len({label for video in videos for label in video.labels})
    tolerated = _classes_in_one_group(members, videos) + classes / 5
    largest = max(0.6 * len(videos), *map(len, members))
    for threshold in _STRICTER:
        alike = ([compared[n] for n in found] for found in appearance.clusters(looks, threshold))
        joined = _joined(len(videos), chain(members, alike))
        if max(map(len, joined)) <= largest and _classes_in_one_group(joined, videos) <= tolerated:
            return joined
    return members


def _classes_in_one_group(members: Members, videos: Sequence[Video]) -> int:
    spread = Counter(name for numbers in members for name in _summary(numbers, videos).classes)
    return sum(groups == 1 for groups in spread.values())


def _joined(count: int, sets: Iterable[list[int]]) -> Members:
    """Merge the sets that share a member."""
    leaders = list(range(count))

    def leader(number: int) -> int:
        while leaders[number] != number:
            leaders[number] = leaders[leaders[number]]
            number = leaders[number]
        return number

    for first, *others in sets:
        for other in others:
            leaders[leader(other)] = leader(first)
    joined: dict[int, list[int]] = defaultdict(list)
    for number in range(count):
        joined[leader(number)].append(number)
    return list(joined.values())


def _summary(numbers: list[int], videos: Sequence[Video], must_train: bool = False) -> Group:
    classes: dict[str, int] = {}
    for number in numbers:
        for label in set(videos[number].labels) or {""}:
            classes[label] = classes.get(label, 0) + 1
    return Group(len(numbers), classes, must_train)


def _choose(dataset: Dataset, config: DataConfig, groups: list[Group]) -> set[int]:
    if config.folds:
        folds = deal_folds(groups, config.folds)
        if not all(folds):
            raise UserError(
                f"data.folds={config.folds} needs more groups than the {len(groups):,} that "
                f"{dataset.root} has. Use fewer folds, or add more recordings."
            )
        if spared := sum(group.size for group in groups) - sum(
            groups[number].size for fold in folds for number in fold
        ):
            warn(f"No fold scores {counted(spared, 'video')}: their class has no other recording.")
        return folds[config.fold]
    unconstrained = (group._replace(must_train=False) for group in groups)
    share = config.val_share
    if not (chosen := hold_out(groups, share) or hold_out(list(unconstrained), share)):
        raise UserError(
            f"{dataset.root} cannot be split: each class has a single recording, and training "
            "needs it. Add more videos, provide a val split, or give finer groups in a list."
        )
    unscored = class_sizes(groups).keys() - class_sizes(groups[number] for number in chosen).keys()
    if unscored:
        tell(f"Validation has no video of {counted(len(unscored), 'class', 'classes')}.")
    return chosen


def _name_unseparated(looks: appearance.Looks, held_out: np.ndarray) -> None:
    alike = (looks[held_out] @ looks[~held_out].T > appearance.ALIKE).any(1)
    if alike.any():
        warn(
            f"So many videos look alike that they could not all be kept together: {alike.sum():,} "
            f"validation videos resemble training videos, which may flatter the score. "
            f"{_HOW_TO_GROUP}"
        )


def _group_names(members: Members, videos: Sequence[Video]) -> list[str]:
    names = [""] * len(videos)
    for place, numbers in enumerate(members, start=1):
        name = videos[numbers[0]].group or (f"found {place}" if len(numbers) > 1 else "")
        for number in numbers:
            names[number] = name
    return names
