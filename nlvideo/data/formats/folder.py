"""A folder a class, under `train/`, `val/` and `test/` or alone."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from nlvideo.data.records import (
    DataConfig,
    Dataset,
    SplitName,
    Video,
    VideoList,
    composed,
    look_alikes,
)
from nlvideo.data.tree import ANNOTATIONS, PICTURES, suffix, videos_among, walk
from nlvideo.errors import UserError, some
from nlvideo.video.container import SUFFIXES

SPLIT_FOLDERS: dict[str, SplitName] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
# A file that gives away another format, whose own split must not be replaced by a random one.
_SIGNS = {
    "ucf101": r"trainlist0\d\.txt",
    "hmdb51": r"_test_split\d\.txt",
    "charades": r"Charades_v1_train\.csv",
    "ssv2": r"(^|/|v2-)labels\.json",
    "list": r"^(train|val|test)\.(csv|txt|tsv)",
}


def read(root: Path, config: DataConfig) -> Dataset:
    files = list(walk(root))
    names = videos_among(files, root)
    if not names:
        raise UserError(f"{root} holds no videos. Name a folder with one sub-folder a class.")
    has_splits = any(name.partition("/")[0].lower() in SPLIT_FOLDERS for name in names)
    splits: dict[SplitName, list[Video]] = defaultdict(list)
    strays = []
    for name in names:
        *folders, _ = name.split("/")
        split = SPLIT_FOLDERS.get(folders.pop(0).lower()) if has_splits and folders else "train"
        if split and folders:
            splits[split].append(Video(name, (composed(folders[0]),)))
        else:
            strays.append(name)
    classes = sorted({video.labels[0] for videos in splits.values() for video in videos})
    if not has_splits or not classes:
        _refuse_other_formats(root, files, official_only=len(classes) > 1)
    if not classes:
        raise UserError(
            f"The videos in {root} are not in class folders, as in {root}/jump/a.mp4. "
            "Move them there, or choose a format such as data=list or data=kinetics."
        )
    lists = {split: VideoList(videos) for split, videos in splits.items()}
    for one, other in look_alikes(classes):
        if not any(videos.counts[one] and videos.counts[other] for videos in lists.values()):
            raise UserError(
                f"{root} has the class {one!r} in one split and {other!r} in another. "
                "Give their folders the same name."
            )
    notes = [f"Left out, as in no class folder: {some(strays, 3)}."] if strays else []
    others = Counter(map(suffix, files))
    if unknown := sorted(others.keys() - SUFFIXES - PICTURES - ANNOTATIONS - {".md", ".db", ""}):
        notes.append(f"Left out, as not videos: files ending in {some(unknown)}.")
    return Dataset(
        root=root,
        classes=tuple(classes),
        splits=lists,
        unsplit=not has_splits,
        notes=tuple(notes),
    )


def divide(dataset: Dataset, config: DataConfig) -> Dataset:
    """Hold out a share of each class's recordings for validation."""
    videos = dataset.splits["train"]
    recordings: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for video in videos:
        recordings[video.labels[:1]][_recording(video, config)] += 1
    held_out = set()
    for sizes in recordings.values():
        # Ordering by a hash gives the same split on every machine and release.
        order = sorted(
            sizes, key=lambda name: sha256(ascii((config.split_seed, name)).encode()).digest()
        )
        wanted, taken = config.val_share * sizes.total(), 0
        for recording in order[:-1]:
            if not taken or taken + sizes[recording] / 2 <= wanted:
                held_out.add(recording)
                taken += sizes[recording]
    if not held_out:
        raise UserError(
            f"{dataset.root} cannot be split: each class has a single video or sub-folder. "
            "Add more, or provide a val split."
        )
    train = VideoList(video for video in videos if _recording(video, config) not in held_out)
    val = VideoList(video for video in videos if _recording(video, config) in held_out)
    note = f"Held out {len(val):,} videos for validation, by data.split_seed={config.split_seed}."
    splits: dict[SplitName, VideoList] = {"train": train, "val": val}
    return replace(dataset, splits=splits, unsplit=False, notes=(*dataset.notes, note))


def _recording(video: Video, config: DataConfig) -> str:
    """What clips of one source share: a sub-folder of their class, a UCF101 group, or a file."""
    parts = composed(video.name).rpartition(".")[0].split("/")
    if config.format == "folder":
        parts = parts[1:] if parts[0].lower() in SPLIT_FOLDERS else parts
        if len(parts) > 2:
            return "/".join(parts[:2])
    return re.sub(r"(_g\d\d)_c\d\d$", r"\1", "/".join(parts))


def _refuse_other_formats(root: Path, files: list[str], *, official_only: bool) -> None:
    annotations = [name for name in files if suffix(name) in ANNOTATIONS]
    for kind, sign in _SIGNS.items():
        if official_only and kind == "ssv2":
            continue
        if found := next((name for name in annotations if re.search(sign, name)), None):
            raise UserError(
                f"{root} holds {found}, so it looks like data={kind}, not class folders. "
                f"Add data={kind} (--data {kind} for check and prepare), or move that file away."
            )
