"""Lists: `path label` rows as other frameworks keep them, or a CSV with a header."""

import math
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from nlvideo.data.formats.folder import SPLIT_FOLDERS
from nlvideo.data.formats.table import fault, find_header, read_table, require_row_limit, seconds
from nlvideo.data.records import (
    SPLITS,
    DataConfig,
    Dataset,
    SplitName,
    Video,
    VideoList,
    composed,
    look_alikes,
)
from nlvideo.data.tree import extracted_frames, prepared_names, suffix
from nlvideo.errors import UserError, suggest
from nlvideo.files import read_names, reading
from nlvideo.video.container import SUFFIXES

MAX_CLASSES = 100_000
_REQUIRED = {
    "path": ("path", "video", "file", "filename", "file_name", "video_path", "filepath"),
    "label": ("label", "labels", "class", "classes", "class_name"),
}
_OPTIONAL = {
    "start": ("start", "start_time", "time_start", "start_seconds", "start_sec", "start_(s)"),
    "end": ("end", "end_time", "time_end", "end_seconds", "end_sec", "end_(s)", "stop"),
}
_ENDINGS = "|".join(ending[1:] for ending in SUFFIXES)
_ROW = re.compile(rf'"?(.+\.(?i:{_ENDINGS}))"?(?:[\s,;]+(.*))?')
_NUMBER = re.compile(r"(-?[0-9]{1,18})(?:\.0+)?")
Row = tuple[int, str, str, float, float]  # line, path, labels as written, start, end


def read(root: Path, config: DataConfig) -> Dataset:
    named = config.classes or ("classes.txt" if (root / "classes.txt").exists() else None)
    names = tuple(map(composed, read_names(_beside(root, named)))) if named else ()
    locator = _Locator(root)
    splits = {
        split: VideoList(
            _videos(path, config.prefix.replace("{split}", split), names, config, locator)
        )
        for split, path in _lists(root, config).items()
    }
    used = sorted({label for videos in splits.values() for label in videos.counts})
    if not names and (pair := next(look_alikes(used), None)):
        raise UserError(
            f"The lists in {root} have both {pair[0]!r} and {pair[1]!r}. Spell the class one way "
            "or, if they are two, name all classes in classes.txt."
        )
    numbered = not names and bool(used) and all(map(str.isdecimal, used))
    if numbered:
        names = tuple(map(str, range(max(map(int, used)) + 1)))
    return Dataset(
        root=root,
        classes=names or tuple(used),
        splits=splits,
        multi_label=config.multi_label or any(videos.multi_label for videos in splits.values()),
        numbered=numbered,
    )


def _beside(root: Path, name: str) -> Path:
    """A typed path: inside the data's folder, or else from where the command runs."""
    typed = Path(name).expanduser()
    return typed if typed.exists() and not (root / typed).exists() else root / typed


def _lists(root: Path, config: DataConfig) -> dict[SplitName, Path]:
    lists = {split: _beside(root, name) for split in SPLITS if (name := getattr(config, split))}
    typed = set(lists)
    for path in sorted(root.iterdir()):
        split = SPLIT_FOLDERS.get(path.stem.lower())
        if split and split not in typed and suffix(path.name) in (".csv", ".tsv", ".txt"):
            if split in lists:
                raise UserError(
                    f"Both {lists[split]} and {path} could be the {split} list. "
                    f"Choose one: data.{split}={path.name}"
                )
            lists[split] = path
    if not lists:
        raise UserError(
            f"{root} has no train.csv, val.csv or test.csv. "
            "Name the lists with data.train=, data.val= or data.test=."
        )
    return lists


def _videos(
    path: Path, prefix: str, names: tuple[str, ...], config: DataConfig, locator: "_Locator"
) -> Iterator[Video]:
    require_row_limit(path)
    headed = find_header(path, _REQUIRED["path"]) is not None
    known: dict[str, tuple[str, ...]] = {}
    prefix = f"{prefix.rstrip('/')}/" if prefix else ""
    for line, name, written, start, end in _table_rows(path) if headed else _bare_rows(path):
        name = name.replace("\\", "/").removeprefix("./")
        name = name if name.startswith("/") else prefix + name
        if suffix(name) not in SUFFIXES:
            if any((locator.root / part).is_dir() for part in (name, name.split(" ")[0])):
                raise extracted_frames(locator.root / name.split(" ")[0])
            raise fault(
                path,
                line,
                f"{name!r} names no video file. Write rows as `clips/a.mp4 3`, under no title, or "
                "add the header `path,label`. Folders of extracted frames are not read.",
            )
        if written not in known:
            known[written] = _labels(written, headed, names, config, path, line)
        found = locator.find(name)
        yield Video(found or name, known[written], found is None, start, end)


def _bare_rows(path: Path) -> Iterator[Row]:
    with reading(path) as file:
        for line, text in enumerate(file, start=1):
            if (text := text.strip(" \t\n,;")) and not text.startswith("sep="):
                row = _ROW.fullmatch(text)
                yield line, row[1] if row else text, (row and row[2]) or "", 0.0, math.inf


def _table_rows(path: Path) -> Iterator[Row]:
    for line, (name, labels, first, last) in read_table(path, _REQUIRED, _OPTIONAL):
        start = seconds(first, path, line) if first else 0.0
        end = seconds(last, path, line) if last else math.inf
        if end <= start:
            raise fault(path, line, f"end {last} is not after start {first or 0}. Correct one.")
        yield line, name, labels, start, end


def _labels(
    written: str, headed: bool, names: tuple[str, ...], config: DataConfig, path: Path, line: int
) -> tuple[str, ...]:
    written = composed(written if headed else written.strip('"'))
    numbers = re.split(r"[\s,;|]+", written)
    if written in names and not _NUMBER.fullmatch(written):
        return (written,)
    if all(map(_NUMBER.fullmatch, numbers)):
        labels = numbers
        if (
            len(labels) > 1
            and not config.multi_label
            and not (headed and re.search("[;|]", written))
        ):
            raise fault(
                path,
                line,
                f"{written!r} could be several labels, or a frame count and a label. Add "
                "data.multi_label=true for the first; delete the count for the second.",
            )
    elif not headed and len(numbers) > 1 and _NUMBER.fullmatch(numbers[0].replace(".", "", 1)):
        raise fault(
            path, line, f"{written!r} is more than a label. Add a header: path,label,start,end"
        )
    else:
        labels = [label.strip() for label in re.split("[;|]", written) if label.strip()]
    if not labels and not config.multi_label:
        raise fault(path, line, "there is no label. Add one, or delete the row.")
    return tuple(dict.fromkeys(_class_name(label, names, path, line) for label in labels))


def _class_name(label: str, names: tuple[str, ...], path: Path, line: int) -> str:
    if number := _NUMBER.fullmatch(label):
        value, limit = int(number[1]), len(names) or MAX_CLASSES
        if not 0 <= value < limit:
            raise fault(path, line, f"label {label} is out of range; use 0 to {limit - 1}.")
        return names[value] if names else str(value)
    if names and label not in names:
        raise fault(path, line, f"{label} is not in the file of classes.{suggest(label, names)}")
    return label


class _Locator:
    """Finds listed files with one listing a folder: a `stat` a file is slow on network storage."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listing = cache(self._list)

    def find(self, name: str) -> str | None:
        """The name on disk, which may spell accents otherwise or be a prepared copy's."""
        folder, slash, file = name.rpartition("/")
        actual, entries = self._listing(folder + slash)
        file = composed(file)
        found = entries.get(file) or next(
            filter(None, map(entries.get, prepared_names(file)[::-1])), None
        )
        return actual + found if found else None

    def _list(self, folder: str) -> tuple[str, dict[str, str]]:
        if folder and not (self.root / folder).is_dir():
            found = self.find(folder.rstrip("/"))
            if not found or not (self.root / found).is_dir():
                return folder, {}
            folder = f"{found}/"
        return folder, {composed(name): name for name in os.listdir(self.root / folder)}
