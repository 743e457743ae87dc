"""Which clips belong together, going by their paths: one recording, person or camera."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import chain, islice

from nlvideo.data.config import DataConfig
from nlvideo.data.labels import loosely, nfc
from nlvideo.data.records import Dataset, Video
from nlvideo.errors import UserError

_UCF = re.compile(r"([^/]*_g\d\d)_c\d\d(?:\.\w+)?$")
_LOOKED_AT = 2000  # videos of each split, to find the level of the class folders


def with_groups(dataset: Dataset, config: DataConfig) -> Dataset:
    """A pattern comes first, then a group that the format gave, then a sub-folder or a UCF name."""
    level, loose = _class_level(dataset), cache(loosely)

    def sub_folder(video: Video) -> str:
        *folders, _ = video.name.split("/")
        below = level + 1 if level is not None else len(folders)
        if level is None and len(folders) > 1 and video.labels:
            names = [loose(folder) for folder in folders]
            if (label := loose(video.labels[0])) in names:
                below = names.index(label) + 1
        return folders[below] if below < len(folders) else ""

    # A sub-folder that every video lies in, such as `clips`, tells no recordings apart.
    found = map(sub_folder, chain(*dataset.splits.values()))
    first = next(found, "")
    sub_folders_differ = not first or any(other != first for other in found)

    def group_of(video: Video) -> str:
        if config.group:
            return _by_pattern(config.group, video.name)
        group = video.group or (sub_folder(video) if sub_folders_differ else "")
        if not group and "_c" in video.name and (ucf := _UCF.search(video.name)):
            group = ucf[1]
        return group

    splits = {
        name: videos.regrouped([group_of(video) for video in videos])
        for name, videos in dataset.splits.items()
    }
    return replace(dataset, splits=splits)


def shared_groups(dataset: Dataset) -> dict[str, list[str]]:
    """The groups that have videos in several splits, with the names of those splits."""
    places: dict[str, list[str]] = defaultdict(list)
    for split, videos in dataset.splits.items():
        for group in sorted(set(() if videos.groups is None else videos.groups.tolist()) - {""}):
            places[group].append(split)
    return {group: splits for group, splits in places.items() if len(splits) > 1}


def _by_pattern(pattern: str, name: str) -> str:
    if not (found := re.search(pattern, nfc(name))):
        raise UserError(
            f"data.group={pattern} finds no group in {name}. Write a pattern that matches a part "
            "of every path, and put brackets around the part that names the group."
        )
    return "/".join(filter(None, found.groups())) or found[0]


def _class_level(dataset: Dataset) -> int | None:
    """The depth at which each folder holds one class and each class has one folder, if any."""
    spread = (
        map(videos.__getitem__, range(0, len(videos), len(videos) // _LOOKED_AT + 1))
        for videos in dataset.splits.values()
    )
    rows = [(video.name.split("/")[:-1], video.labels) for video in chain(*spread)]
    classes = {labels for _, labels in rows}
    for level in islice(range(min(len(folders) for folders, _ in rows)), 16):
        pairs = {(nfc(folders[level]), labels) for folders, labels in rows}
        if len(classes) > 1 and len(pairs) == len(classes) == len({name for name, _ in pairs}):
            return level
    return None
