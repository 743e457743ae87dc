"""What a run's folder belongs to: its recipe, classes, starting weights and footage."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from nlvideo.data.config import PATH_KEYS
from nlvideo.errors import UserError, first_few
from nlvideo.files import read_json, read_text, write_json, write_text
from nlvideo.plain import flatten, from_plain
from nlvideo.runs.folder import CONFIG, RECORD

FORMAT = 2
# These say where things are, how the same arithmetic is carried out, or how other keys and the
# lists were arrived at. What they lead to is compared in their place.
_NOT_RECIPE = {*PATH_KEYS, "train.compile", "train.checkpointing", "inherit", "nl.one"}
_NOT_RECIPE |= {"data.format", "data.columns", "data.first_label"}
# The keys that release 0.1 lacked, each with the value that its runs had in effect.
_ADDED_FOR_ALL: dict[str, Any] = {"data.score_seen": False, "data.fold": 0}
_ADDED_FOR_ALL |= dict.fromkeys(f"data.{key}" for key in ("folds", "group", "class_level", "fps"))
_ADDED_FOR_TRAINING = {
    "readout": "mean",
    "clip.brighten": False,
    "train.layer_decay": 1.0,
    "train.views": None,
    "train.augment": "none",
    "train.ema": None,
    "train.multigrid": False,
}
_WEIGHTS_KEYS = "init", "checkpoint"


@dataclass(frozen=True, kw_only=True)
class Record:
    """The content of `run.json`. Version 1 had only a fingerprint, which was of the names."""

    format: int = FORMAT
    fingerprint: str | None = None  # of the footage, labels and splits, once they have been read
    pool: str | None = None  # the same without the splits, which all folds share
    listing: str | None = None  # version 1's fingerprint, by which a report joins runs of both
    classes: tuple[str, ...] | None = None
    weights: str | None = None  # a digest of the checkpoint that it started from, or tested
    precision: str | None = None


def read_record(folder: Path) -> Record:
    content = read_json(folder / RECORD)
    if content["format"] > FORMAT:
        raise UserError(f"{folder} was written by a newer release. Upgrade nlvideo.")
    return from_plain(Record, content, RECORD)


def write_record(folder: Path, record: Record) -> None:
    write_json(folder / RECORD, asdict(record))


def read_config(folder: Path) -> dict[str, Any]:
    """By dotted key."""
    try:
        return with_added_keys(flatten(yaml.load(read_text(folder / CONFIG), yaml.CSafeLoader)))
    except (yaml.YAMLError, AttributeError):
        raise UserError(f"{folder / CONFIG} is damaged. Restore it.") from None


def with_added_keys(keys: dict[str, Any]) -> dict[str, Any]:
    added = _ADDED_FOR_ALL | ({} if "checkpoint" in keys else _ADDED_FOR_TRAINING)
    return keys | {key: value for key, value in added.items() if key not in keys}


def write_config(folder: Path, config: dict[str, Any]) -> None:
    write_text(folder / CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def in_recipe(key: str) -> bool:
    return not key.startswith("run.") and key not in _NOT_RECIPE


def require_same(folder: Path, config: dict[str, Any], new: Record) -> None:
    old = read_record(folder)
    old_keys = read_config(folder)
    new_keys = flatten(config)
    if ("checkpoint" in old_keys) != ("checkpoint" in new_keys):
        kind = "test" if "checkpoint" in old_keys else "training run"
        raise UserError(f"{folder} holds a {kind}. Choose another run.dir.")
    by_content = old.weights and new.weights
    changes = [
        f"{key} was {old_keys.get(key)}, now {value}"
        for key, value in new_keys.items()
        if in_recipe(key)
        and old_keys.get(key) != value
        and not (key in _WEIGHTS_KEYS and by_content)
    ]
    if by_content and old.weights != new.weights:
        key = next(key for key in _WEIGHTS_KEYS if key in new_keys)
        changes.append(f"the weights in {key}={new_keys[key]} have changed")
    if old.classes and new.classes and old.classes != new.classes:
        changes.append(f"the classes were {first_few(old.classes)}, now {first_few(new.classes)}")
    if changes:
        raise another_run(folder, "; ".join(changes))


def another_run(folder: Path, difference: str) -> UserError:
    return UserError(
        f"{folder} holds another run: {difference}. Restore what it was started with to resume it, "
        "or choose another run.dir."
    )
