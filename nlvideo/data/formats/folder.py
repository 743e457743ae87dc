"""A folder for each class, under `train/`, `val/` and `test/` or alone."""

import re
from collections import defaultdict
from pathlib import Path

from nlvideo.data.config import SPLIT_SPELLINGS, SPLITS, DataConfig, SplitName
from nlvideo.data.formats import lists
from nlvideo.data.formats.registry import FORMATS, data_format
from nlvideo.data.labels import nfc, spelt_alike
from nlvideo.data.records import Dataset, Video, VideoList
from nlvideo.data.tree import (
    ANNOTATIONS,
    name_assumed_rate,
    name_the_rest,
    suffix,
    videos_among,
    walk,
)
from nlvideo.errors import UserError, counted, first_few
from nlvideo.events import tell, warn


@data_format("folder")
def read(root: Path, config: DataConfig) -> Dataset:
    files = list(walk(root))
    if not (names := videos_among(files)):
        raise UserError(f"{root} holds no videos. Name a folder with a sub-folder for each class.")
    level = config.class_level or 1
    has_splits = _has_splits(root, names, config)
    splits: dict[SplitName, list[Video]] = defaultdict(list)
    strays = []
    for name in names:
        *folders, _ = name.split("/")
        split = SPLIT_SPELLINGS.get(folders.pop(0).lower()) if has_splits and folders else "train"
        if split and len(folders) >= level:
            label = nfc(folders[level - 1])
            group = "/".join(folders[: level - 1])
            splits[split].append(Video(name, (label,), group))
        else:
            strays.append(name)
    classes = sorted({video.labels[0] for videos in splits.values() for video in videos})
    if not classes and lists.metadata_files(root):
        return lists.read(root, config)
    if not has_splits or not classes:
        _refuse_other_formats(root, files, has_classes=len(classes) > 1)
    if not classes:
        raise UserError(
            f"The videos in {root} are not in class folders, as in {root}/{'any/' * (level - 1)}"
            "jump/a.mp4. Move them there, or choose a format such as data=list or data=kinetics."
        )
    by_split = {split: VideoList(videos) for split, videos in splits.items()}
    _require_one_spelling(root, classes, by_split)
    if strays:
        places = "a class folder of train, val or test" if has_splits else "a class folder"
        warn(f"Left out {counted(len(strays), 'video')} not in {places}: {first_few(strays, 3)}.")
    if config.class_level is None:
        _mention_class_level(splits, has_splits)
    name_the_rest(root, files, names)
    name_assumed_rate(iter(names), config.fps, "data.fps")
    return Dataset(root=root, classes=tuple(classes), splits=by_split, unsplit=not has_splits)


def _has_splits(root: Path, names: list[str], config: DataConfig) -> bool:
    """A folder called `training` beside one called `resting` is a class, not a split."""
    depths: dict[str, int] = defaultdict(int)  # of the deepest video in each top folder
    for name in names:
        if "/" in name:
            top = name.partition("/")[0]
            depths[top] = max(depths[top], name.count("/"))
    splits = [top for top in depths if top.lower() in SPLIT_SPELLINGS]
    others = [top for top in depths if top not in splits]
    if not splits or not others:
        return bool(splits)
    if max(depths[top] for top in splits) == 1:  # they hold no class folders
        return False
    if len(splits) > 1 or (splits[0].lower() in SPLITS and max(depths[top] for top in others) == 1):
        return True
    if splits[0].lower() in SPLITS and config.class_level is None:
        raise UserError(
            f"{root} has {splits[0]} beside {first_few(others, 3)}, so it could be a split or a "
            "class. Call the splits train, val and test or, if these folders are the classes, add "
            "data.class_level=1."
        )
    return False


def _mention_class_level(splits: dict[SplitName, list[Video]], has_splits: bool) -> None:
    below: dict[str, set[str]] = defaultdict(set)
    for videos in splits.values():
        for video in videos:
            below[video.labels[0]].update(video.name.split("/")[1 + has_splits : -1][:1])
    first, *others = below.values()
    if others and len(first) > 1 and all(other == first for other in others):
        tell(
            f"The classes are {first_few(below, 3)}, and each has the sub-folders "
            f"{first_few(sorted(first), 3)}. If those are the classes, add data.class_level=2."
        )


def _require_one_spelling(
    root: Path, classes: list[str], splits: dict[SplitName, VideoList]
) -> None:
    counts = [videos.counts for videos in splits.values()]
    for one, other in spelt_alike(classes):
        if not any(split[one] and split[other] for split in counts):
            raise UserError(
                f"{root} has the class {one!r} in one split and {other!r} in another. "
                "Give their folders the same name."
            )


def _refuse_other_formats(root: Path, files: list[str], *, has_classes: bool) -> None:
    """Another format's own split must not be replaced by a drawn one."""
    annotations = [name for name in files if suffix(name) in ANNOTATIONS]
    # The most general format comes last.
    for kind, (_, _, sign) in sorted(FORMATS.items(), key=lambda item: item[0] == "list"):
        if not sign or (has_classes and kind == "ssv2"):  # any data set may have a labels.json
            continue
        if found := next((name for name in annotations if re.search(sign, name)), None):
            raise UserError(
                f"{root} holds {found}, so it looks like data={kind}, not class folders. "
                f"Add data={kind} (--data {kind} for check and prepare), or move that file away."
            )
