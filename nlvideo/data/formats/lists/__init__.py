"""Lists: `path label` rows as other frameworks keep them, or a table with a header."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nlvideo.data.config import SPLIT_SPELLINGS, SPLITS, DataConfig, SplitName
from nlvideo.data.formats.lists.labels import LabelReader
from nlvideo.data.formats.lists.layout import Cells, read_rows
from nlvideo.data.formats.lists.locator import Locator
from nlvideo.data.formats.registry import data_format
from nlvideo.data.formats.table import fault, require_row_limit, seconds
from nlvideo.data.records import Dataset, Video, VideoList
from nlvideo.data.tree import name_assumed_rate, suffix
from nlvideo.errors import UserError, first_few
from nlvideo.events import tell

_LIST_SUFFIXES = ".csv", ".tsv", ".txt", ".jsonl"
_METADATA = "metadata.csv", "metadata.jsonl"  # Hugging Face's names


class _List(NamedTuple):
    path: Path
    split: SplitName  # of the rows that name none
    folder: str = ""  # where its paths start, below the root


@data_format("list", sign=r"^(train|val|test)\.(csv|txt|tsv)")
def read(root: Path, config: DataConfig) -> Dataset:
    named = config.classes or ("classes.txt" if (root / "classes.txt").exists() else None)
    labels = LabelReader(_beside(root, named) if named else None, config)
    splits: list[int] = []  # for each video, its place in SPLITS

    def all_videos() -> Iterator[Video]:
        for listing in _find_lists(root, config, labels.path):
            for split, video in _videos(root, listing, labels, config):
                splits.append(SPLITS.index(split))
                yield video

    videos = VideoList(all_videos())
    classes = labels.resolve(root)
    videos = videos.relabelled(classes.rename)
    name_assumed_rate((video.name for video in videos.present()), config.fps, "data.fps")
    return Dataset(
        root=root,
        classes=classes.names,
        splits={name: videos.take(np.array(splits) == n) for n, name in enumerate(SPLITS)},
        multi_label=config.multi_label or videos.multi_label,
        numbered=classes.numbered,
        first_label=config.first_label,
    )


def metadata_files(root: Path) -> list[Path]:
    folders = [root, *(path for path in sorted(root.iterdir()) if path.is_dir())]
    return [folder / name for folder in folders for name in _METADATA if (folder / name).exists()]


def _beside(root: Path, name: str) -> Path:
    """A typed path: inside the data's folder, or else from where the command runs."""
    typed = Path(name).expanduser()
    return typed if typed.exists() and not (root / typed).exists() else root / typed


def _find_lists(root: Path, config: DataConfig, class_file: Path | None) -> list[_List]:
    typed = {split: _beside(root, name) for split in SPLITS if (name := getattr(config, split))}
    tables = [path for path in sorted(root.iterdir()) if suffix(path.name) in _LIST_SUFFIXES]
    found: dict[SplitName, list[Path]] = defaultdict(list)
    for path in tables:
        if (split := SPLIT_SPELLINGS.get(path.stem.lower())) and split not in typed:
            found[split].append(path)
    for split, (first, *others) in found.items():
        if others:
            raise UserError(
                f"Both {first} and {others[0]} could be the {split} list. "
                f"Choose one: data.{split}={others[0].name}"
            )
    lists = typed | {split: paths[0] for split, paths in found.items()}
    if lists:
        return [
            _List(lists[name], name, _folder(root, lists[name])) for name in SPLITS if name in lists
        ]
    if metadata := metadata_files(root):
        for _, in_one_folder in groupby(metadata, lambda path: path.parent):
            if len(both := list(in_one_folder)) > 1:
                raise UserError(f"Both {both[0]} and {both[1]} could be the list. Remove one.")
        splits = (SPLIT_SPELLINGS.get(_folder(root, p).lower()[:-1], "train") for p in metadata)
        return [
            _List(p, split, _folder(root, p)) for p, split in zip(metadata, splits, strict=True)
        ]
    tables = [p for p in tables if p != class_file and p.suffix != ".txt" and p.name[0] != "."]
    if len(tables) != 1:
        raise UserError(
            f"{root} has no train.csv, val.csv or test.csv. "
            "Name the lists with data.train=, data.val= or data.test=."
        )
    tell(f"Reading {tables[0]}, the only list in {root}.")
    return [_List(tables[0], "train")]


def _folder(root: Path, listing: Path) -> str:
    """Hugging Face's lists describe the folder that they lie in."""
    inside = listing.name in _METADATA and listing.parent != root and listing.is_relative_to(root)
    return f"{listing.parent.relative_to(root)}/" if inside else ""


def _videos(
    root: Path, listing: _List, labels: LabelReader, config: DataConfig
) -> Iterator[tuple[SplitName, Video]]:
    path = listing.path
    require_row_limit(path)
    locator = Locator(root, config.prefix or listing.folder, path.stem)
    for line, cells, bare in read_rows(
        path, config, lambda name: locator.finds(name, listing.split)
    ):
        split = _split(cells["split"], path, line) if "split" in cells else listing.split
        name, found = locator.locate(cells["path"], split)
        video = Video(
            name, labels.read(cells["label"], path, line, bare), cells.get("group", ""), not found
        )
        yield split, _with_part(video, cells, path, line) if len(cells) > 2 else video


def _split(text: str, path: Path, line: int) -> SplitName:
    if not (split := SPLIT_SPELLINGS.get(text.lower())):
        raise fault(
            path,
            line,
            f"{text!r} is not the name of a split. Use {first_few(SPLITS)} or, if the column means "
            "something else, call it skip in data.columns.",
        )
    return split


def _with_part(video: Video, cells: Cells, path: Path, line: int) -> Video:
    in_frames = "start_frame" in cells or "end_frame" in cells
    if in_frames:
        first, last, length = (cells.get(c) for c in ("start_frame", "end_frame", "frame_count"))
    else:
        first, last, length = (cells.get(c) for c in ("start", "end", "duration"))
    value_of = _frame_number if in_frames else seconds
    start = value_of(first, path, line) if first else 0.0
    end = math.inf
    if last:
        end = value_of(last, path, line)
    elif length:
        end = start + value_of(length, path, line)
    if end <= start:
        raise fault(path, line, f"end {end:g} is not after start {start:g}. Correct one.")
    return video._replace(start=start, end=end, in_frames=in_frames)


def _frame_number(text: str, path: Path, line: int) -> float:
    if not (number := re.fullmatch(r"(\d{1,12})([.,]0{1,2})?", text)):
        raise fault(
            path, line, f"{text!r} is not a frame number. Write a whole number, as in 1200."
        )
    return float(number[1])
