"""Readers for data sets as they are distributed. Each registers itself with `data_format`."""

from dataclasses import replace
from pathlib import Path

from nlvideo.data.config import SPLITS, DataConfig, SplitName
from nlvideo.data.formats.registry import FORMATS
from nlvideo.data.groups import with_groups
from nlvideo.data.records import Dataset
from nlvideo.discovery import import_all
from nlvideo.errors import UserError, require_choice, require_path

import_all(__name__)


def data_root(config: DataConfig) -> Path:
    require_choice("data", config.format, FORMATS)
    if not config.root:
        raise UserError("data.root is not set. Name the folder of videos: data.root=videos/")
    root = Path(config.root).expanduser()
    require_path("The data folder", root)
    if not root.is_dir():
        raise UserError(f"{root} is a file. Name the folder that holds the videos and any lists.")
    return root


def read_dataset(config: DataConfig) -> Dataset:
    root = data_root(config)
    dataset = FORMATS[config.format].read(root, config)
    splits = {name: dataset.splits[name] for name in SPLITS if dataset.splits.get(name)}
    if not splits:
        raise UserError(f"The lists in {dataset.root} name no videos. Check data= and data.root.")
    return with_groups(replace(dataset, splits=splits, fps=config.fps), config)


def scored_split(dataset: Dataset, config: DataConfig) -> SplitName:
    name = config.score or list(dataset.splits)[-1]
    require_split(dataset, name, "data.score")
    return name


def require_split(dataset: Dataset, name: SplitName, key: str) -> None:
    if name not in dataset.splits:
        raise UserError(
            f"{key}={name}, but {dataset.root} has no such split. "
            f"Use {' or '.join(dataset.splits)}."
        )
