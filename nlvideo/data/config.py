"""The `data` keys."""

import re
from dataclasses import dataclass
from typing import Literal

from nlvideo.errors import UserError, require_range

SplitName = Literal["train", "val", "test"]
SPLITS: tuple[SplitName, ...] = ("train", "val", "test")
SPLIT_SPELLINGS: dict[str, SplitName] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "eval", "evaluation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
Column = Literal[
    "path", "label", "split", "group", "start", "end", "duration", "start_frame", "end_frame",
    "frame_count", "skip",
]  # fmt: skip
# These say where files are. A run that resumes checks what is in them, not where they lie.
PATH_KEYS = tuple(f"data.{key}" for key in ("root", "train", "val", "test", "classes", "prefix"))


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    format: str = "folder"
    root: str | None = None
    flip: bool = False  # mirror half of the training clips
    score: SplitName | None = None  # the split that tests score; by default the last
    score_seen: bool = False  # also score the footage that the model was trained on
    split: int = 1  # of UCF101 and HMDB51
    split_seed: int = 0  # divides data that comes without splits
    val_share: float = 0.2
    folds: int | None = None  # cross-validation
    fold: int = 0
    group: str | None = None  # a pattern that finds each video's group in its path
    class_level: int | None = None  # how deep the class folders lie; by default at the top
    fps: float | None = None  # of frame folders and raw streams
    train: str | None = None  # the lists of data=list, if not train.csv and so on
    val: str | None = None
    test: str | None = None
    classes: str | None = None  # a file of class names, in the order of their numbers
    prefix: str = ""  # the folder that a list's paths start from; {split} is filled in
    columns: tuple[Column, ...] | None = None  # what a list's columns mean, in order
    first_label: int | None = None  # what a list's labels count from; by default, as it shows
    multi_label: bool = False  # several numbers after a path are all labels

    def __post_init__(self) -> None:
        limits = {
            "split": (1, 3),
            "split_seed": (0, 2**63),
            "val_share": (0.01, 0.9),
            "folds": (2, 1000),
            "class_level": (1, 8),
            "fps": (0.001, 100_000),
            "first_label": (0, 1),
        }
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is not None:
                require_range(f"data.{name}", value, low, high)
        if self.fold and not self.folds:
            raise UserError(f"data.fold={self.fold} needs the number of folds. Add data.folds=5.")
        require_range("data.fold", self.fold, 0, (self.folds or 1) - 1)
        try:
            re.compile(self.group or "")
        except re.error as error:
            raise UserError(
                f"data.group={self.group} is not a regular expression ({error}). "
                "Write one such as data.group='(cam[0-9]+)_'."
            ) from None
        if (columns := self.columns) is not None:
            named = [column for column in columns if column != "skip"]
            if len(set(named)) < len(named) or not {"path", "label"} <= set(named):
                raise UserError(
                    f"data.columns=[{','.join(columns)}] must name path and label, and nothing "
                    "but skip more than once."
                )
