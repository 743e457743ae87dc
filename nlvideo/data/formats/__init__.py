"""Readers, one a format, for data sets as they are distributed."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from nlvideo.data.formats import folder, lists, standard
from nlvideo.data.records import SPLITS, DataConfig, Dataset, Format, SplitName
from nlvideo.errors import UserError, require_path

_READERS: dict[Format, Callable[[Path, DataConfig], Dataset]] = {
    "folder": folder.read,
    "list": lists.read,
    "kinetics": standard.kinetics,
    "ucf101": standard.ucf101,
    "hmdb51": standard.hmdb51,
    "ssv2": standard.ssv2,
    "charades": standard.charades,
}


def data_root(config: DataConfig) -> Path:
    if not config.root:
        raise UserError("data.root is not set. Name the folder of videos: data.root=videos/")
    root = Path(config.root).expanduser()
    require_path("The data folder", root)
    if not root.is_dir():
        raise UserError(f"{root} is a file. Name the folder that holds the videos and any lists.")
    return root


def read_dataset(config: DataConfig) -> Dataset:
    dataset = _READERS[config.format](data_root(config), config)
    splits = {name: dataset.splits[name] for name in SPLITS if dataset.splits.get(name)}
    if not splits:
        raise UserError(f"The lists in {dataset.root} name no videos. Check data= and data.root.")
    return replace(dataset, splits=splits)


def scored_split(dataset: Dataset, config: DataConfig) -> SplitName:
    name = config.score or list(dataset.splits)[-1]
    if name not in dataset.splits:
        raise UserError(
            f"data.score={name}, but {dataset.root} has no such split. "
            f"Use {' or '.join(dataset.splits)}."
        )
    return name
