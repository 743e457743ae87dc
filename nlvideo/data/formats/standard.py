"""The standard data sets, each from the folder that its archives were unpacked into."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nlvideo.data.config import DataConfig, SplitName
from nlvideo.data.formats.registry import data_format
from nlvideo.data.formats.table import fault, read_columns, seconds
from nlvideo.data.labels import nfc
from nlvideo.data.records import Dataset, Video, VideoList
from nlvideo.data.tree import ANNOTATIONS, name_assumed_rate, stem, suffix, videos_among, walk
from nlvideo.errors import UserError, counted, suggest
from nlvideo.events import tell
from nlvideo.files import read_json, read_text

# A flip exchanges the classes of each pair.
_SSV2_MIRRORED = (
    ("Pulling something from left to right", "Pulling something from right to left"),
    ("Pushing something from left to right", "Pushing something from right to left"),
    (
        "Turning the camera left while filming something",
        "Turning the camera right while filming something",
    ),
)


class _Download:
    """Everything under a root, found by name wherever the archives put it."""

    def __init__(self, root: Path, config: DataConfig, *, by_class: bool = False) -> None:
        self.root, self.format, self._fps = root, config.format, config.fps
        files = list(walk(root))
        self._annotations = [name for name in files if suffix(name) in ANNOTATIONS]
        # Keys have no extension, so a prepared copy reads like its source.
        self._videos: dict[str, str] = {}
        for name in sorted(videos_among(files), key=lambda name: "replacement" in name):
            key = "/".join(stem(name).split("/")[-2 if by_class else -1 :])
            self._videos[nfc(key)] = name

    def annotations(self, pattern: str) -> list[Path]:
        """The files whose whole name matches, those nearest the root first."""
        found = [n for n in self._annotations if re.fullmatch(pattern, n.rpartition("/")[2])]
        return [self.root / name for name in sorted(found, key=lambda name: name.count("/"))]

    def annotation(self, pattern: str, example: str) -> Path:
        if not (found := self.annotations(pattern)):
            raise self.lacks(example)
        return found[0]

    def lacks(self, example: str) -> UserError:
        return UserError(
            f"data={self.format} needs {example}, and {self.root} has none. Name the folder that "
            "the videos and the annotations were unpacked into, or choose another data=."
        )

    def video(self, file: str, labels: tuple[str, ...], *also: str) -> Video:
        keys = (nfc(file.rpartition(".")[0]), *also)
        name = next(filter(None, map(self._videos.get, keys)), None)
        return Video(name or file, labels, missing=name is None)

    def dataset(
        self, classes: list[str], splits: dict[SplitName, VideoList], **facts: Any
    ) -> Dataset:
        listed = {video.name for videos in splits.values() for video in videos}
        if unlisted := len(set(self._videos.values()) - listed):
            tell(f"Left out {counted(unlisted, 'video')} that none of the lists names.")
        name_assumed_rate(iter(self._videos.values()), self._fps, "data.fps")
        return Dataset(root=self.root, classes=tuple(classes), splits=splits, **facts)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            yield number, line.strip()


def _known(label: str, classes: list[str], path: Path, line: int) -> tuple[str]:
    if label not in classes:
        raise fault(
            path, line, f"{label!r} is not in the list of classes.{suggest(label, classes)}"
        )
    return (label,)


@data_format("kinetics", flip=True)
def kinetics(root: Path, config: DataConfig) -> Dataset:
    download = _Download(root, config)
    columns = "youtube_id", "label", "time_start", "time_end"

    def videos(path: Path) -> Iterator[Video]:
        for line, (identifier, label, *times) in read_columns(path, columns):
            if not label:
                raise fault(path, line, "there is no label. Add one, or delete the row.")
            # The times only name the file, which is already trimmed.
            start, end = (int(seconds(time, path, line)) for time in times)
            yield download.video(f"{identifier}_{start:06d}_{end:06d}.mp4", (label,), identifier)

    names: dict[SplitName, str] = {"train": "train", "val": "val(idate|idation)?"}
    if config.score == "test":  # the original test list has no labels, and papers report val
        names["test"] = "test"
    splits = {}
    for split, pattern in names.items():
        if found := download.annotations(rf"(kinetics.*_|k\d00_)?{pattern}\.csv"):
            splits[split] = VideoList(videos(found[0]))
    if not splits:
        raise download.lacks("annotations/train.csv or val.csv")
    classes = sorted({name for videos in splits.values() for name in videos.counts})
    return download.dataset(classes, splits, expects_missing=True)


@data_format("ucf101", flip=True, sign=r"trainlist0\d\.txt")
def ucf101(root: Path, config: DataConfig) -> Dataset:
    download = _Download(root, config, by_class=True)
    index = download.annotation(r"classInd\.txt", "ucfTrainTestlist/classInd.txt")
    classes = [line.split()[-1] for _, line in _lines(index)]  # not in sorted order

    def videos(split: str) -> Iterator[Video]:
        name = f"{split}list0{config.split}.txt"
        path = download.annotation(re.escape(name), f"ucfTrainTestlist/{name}")
        for number, line in _lines(path):
            file = line.split()[0].replace("\\", "/")
            yield download.video(file, _known(file.split("/")[0], classes, path, number))

    return download.dataset(
        classes, {"train": VideoList(videos("train")), "test": VideoList(videos("test"))}
    )


@data_format("hmdb51", flip=True, sign=r"_test_split\d\.txt")
def hmdb51(root: Path, config: DataConfig) -> Dataset:
    download = _Download(root, config, by_class=True)
    ending = f"_test_split{config.split}.txt"
    lists = {path.name.removesuffix(ending): path for path in download.annotations(f".+{ending}")}
    if not lists:
        raise download.lacks(f"testTrainMulti_7030_splits/CLASS{ending}")
    parts: dict[str, list[Video]] = {"0": [], "1": [], "2": []}  # unused, train, test
    for label, path in sorted(lists.items()):
        for number, line in _lines(path):  # a leading # is part of a name
            file, part = line[:-1].strip(), line[-1]
            if part not in parts or not line[-2:-1].isspace():
                raise fault(path, number, "a row must end in 0, 1 or 2. Restore the official file.")
            parts[part].append(download.video(f"{label}/{file}", (label,)))
    return download.dataset(
        sorted(lists), {"train": VideoList(parts["1"]), "test": VideoList(parts["2"])}
    )


@data_format("ssv2", flip=True, sign=r"(^|/|v2-)labels\.json")
def ssv2(root: Path, config: DataConfig) -> Dataset:
    download = _Download(root, config)
    prefix = "(something-something-v2-)?"
    path = download.annotation(rf"{prefix}labels\.json", "labels/labels.json")
    numbers = read_json(path)
    if not isinstance(numbers, dict) or not all(str(n).isdecimal() for n in numbers.values()):
        raise UserError(f"{path} does not map class names to numbers. Restore the official file.")
    classes = sorted(numbers, key=lambda name: int(numbers[name]))

    def videos(path: Path) -> Iterator[Video]:
        rows = read_json(path)
        entries: list[Any] = rows if isinstance(rows, list) else [None]
        for number, row in enumerate(entries, start=1):
            # `label` is a caption; the class is the template without its brackets.
            template = row.get("template") if isinstance(row, dict) and "id" in row else None
            if (label := re.sub(r"[][]", "", str(template))) not in numbers:
                raise UserError(
                    f"{path}, entry {number}: it has no id, or its template {template!r} is not "
                    "a class. Restore the official file."
                )
            yield download.video(f"{row['id']}.webm", (label,))

    def answers(path: Path) -> Iterator[Video]:
        for number, line in _lines(path):
            identifier, _, label = line.partition(";")
            yield download.video(f"{identifier}.webm", _known(label, classes, path, number))

    names: dict[SplitName, str] = {"train": "train", "val": "validation"}
    splits = {
        split: VideoList(videos(found[0]))
        for split, name in names.items()
        if (found := download.annotations(rf"{prefix}{name}\.json"))
    }
    if config.score == "test":
        path = download.annotation(rf"{prefix}test-answers\.csv", "labels/test-answers.csv")
        splits["test"] = VideoList(answers(path))
    pairs = [pair for pair in _SSV2_MIRRORED if set(pair) <= numbers.keys()]
    return download.dataset(classes, splits, mirrored=dict(pairs) | {b: a for a, b in pairs})


@data_format("charades", flip=True, sign=r"Charades_v1_train\.csv")
def charades(root: Path, config: DataConfig) -> Dataset:
    download = _Download(root, config)
    names = {f"c{number:03d}": f"c{number:03d}" for number in range(157)}
    for path in download.annotations(r"Charades_v1_classes\.txt")[:1]:
        names = {line.split()[0]: line.split(maxsplit=1)[-1] for _, line in _lines(path)}
        if len(set(names.values())) < len(names):
            names = {code: f"{code} {name}" for code, name in names.items()}
    codes = list(names)

    def videos(path: Path) -> Iterator[Video]:
        columns = "id", "actions", "length"
        for line, (identifier, actions, stated) in read_columns(path, columns):
            length, labels, spans = seconds(stated, path, line), [], []
            for action in filter(str.strip, actions.split(";")):
                code, *times = action.split()
                if len(times) != 2:
                    raise fault(path, line, f"{action!r} is not `code start end`. Correct it.")
                start, end = sorted(min(seconds(time, path, line), length) for time in times)
                labels.append(names[_known(code, codes, path, line)[0]])
                spans.append((start, end))
            yield download.video(f"{identifier}.mp4", tuple(labels))._replace(spans=tuple(spans))

    parts: dict[SplitName, str] = {"train": "train", "val": "test"}  # papers call this one val
    splits = {
        split: VideoList(videos(found[0]))
        for split, name in parts.items()
        if (found := download.annotations(rf"Charades_v1_{name}\.csv"))
    }
    if not splits:
        raise download.lacks("Charades/Charades_v1_train.csv")
    return download.dataset(list(names.values()), splits, multi_label=True)
