"""A run's folder: its file names, who may write it, and which recipe it belongs to."""

import csv
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from nlvideo.data.records import Dataset, Video, composed
from nlvideo.errors import Stopped, UserError, some
from nlvideo.files import (
    locked,
    read_json,
    read_text,
    reading,
    spreadsheet_safe,
    write_csv,
    write_json,
    write_text,
)
from nlvideo.plain import flatten

FORMAT = 1
CONFIG, IDENTITY, SPLIT, ERROR = "config.yaml", "run.json", "split.csv", "error.txt"
RESUME, BEST, METRICS = "resume.pt", "best.safetensors", "metrics.jsonl"
RESULTS, PREDICTIONS, CONFUSION = "results.json", "predictions.csv", "confusion.png"
JOB = "job.json"  # a sweep leaves the job's keys here, before the job starts
# Where things are, and how the same arithmetic is carried out.
_NOT_RECIPE = ("run.", "train.compile", "train.checkpointing")
_LOCATIONS = {f"data.{key}" for key in ("root", "train", "val", "test", "classes", "prefix")}


@contextmanager
def claimed(folder: Path, config: dict[str, Any], fingerprint: str) -> Iterator[None]:
    """Hold the folder for this recipe, and leave the cause there if the job fails."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"run.dir={folder} is a file. Name a folder.")
    if not (folder / IDENTITY).exists():
        ours = (CONFIG, SPLIT, METRICS, RESULTS, PREDICTIONS, CONFUSION, RESUME, "*.safetensors")
        if strangers := [path.name for name in ours for path in folder.glob(name)]:
            raise UserError(
                f"run.dir={folder} is not a run's folder, and its {some(strangers)} could be "
                "overwritten. Choose a new folder."
            )
    with locked(folder):
        if (folder / RESUME).exists() or (folder / RESULTS).exists():
            _require_same(folder, config, fingerprint)
        write_json(folder / IDENTITY, {"format": FORMAT, "fingerprint": fingerprint})
        write_text(folder / CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        (folder / ERROR).unlink(missing_ok=True)
        try:
            yield
        except Exception as error:
            if not isinstance(error, Stopped):
                note_failure(folder, error)
            raise


def note_failure(folder: Path, error: Exception) -> None:
    try:
        write_text(folder / ERROR, f"{str(error).strip() or type(error).__name__}\n")
    except OSError:
        return  # a full disk must not hide the first cause


def read_config(folder: Path) -> dict[str, Any]:
    """By dotted key."""
    try:
        return flatten(yaml.load(read_text(folder / CONFIG), yaml.CSafeLoader))
    except (yaml.YAMLError, AttributeError):
        raise UserError(f"{folder / CONFIG} is damaged. Restore it.") from None


def read_fingerprint(folder: Path) -> str:
    identity = read_json(folder / IDENTITY)
    if identity["format"] > FORMAT:
        raise UserError(f"{folder} was written by a newer release. Upgrade nlvideo.")
    return identity["fingerprint"]


def in_recipe(key: str) -> bool:
    return not key.startswith(_NOT_RECIPE) and key not in _LOCATIONS


def _require_same(folder: Path, config: dict[str, Any], fingerprint: str) -> None:
    old, new = read_config(folder), flatten(config)
    if ("checkpoint" in old) != ("checkpoint" in new):
        kind = "test" if "checkpoint" in old else "training run"
        raise UserError(f"{folder} holds a {kind}. Choose another run.dir.")
    changes = [
        f"{key} was {old[key]}, now {value}"
        for key, value in new.items()
        if in_recipe(key) and old.get(key, value) != value
    ]
    if read_fingerprint(folder) != fingerprint:
        changes.append("the videos or their labels have changed")
    if changes:
        raise UserError(
            f"{folder} holds another recipe: {'; '.join(changes)}. "
            "Repeat its command to resume it, or choose another run.dir."
        )


def write_split(folder: Path, dataset: Dataset) -> None:
    root = str(dataset.root)
    rows = (
        (split, video.title, ";".join(video.labels), _size(root, video))
        for split, videos in dataset.splits.items()
        for video in videos
    )
    write_csv(folder / SPLIT, ("split", "video", "label", "bytes"), rows)


def untrained(folder: Path, root: Path, videos: Iterator[Video]) -> Iterator[Video]:
    """Leave out the videos that the run trained on: those of the same class, name and size."""
    with reading(folder / SPLIT) as file:
        rows = (row for row in csv.reader(file) if len(row) == 4 and row[0] == "train")
        trained = {(*_identity(title, label), size) for _, title, label, size in rows}
    for video in videos:
        written = (str(spreadsheet_safe(text)) for text in (video.title, ";".join(video.labels)))
        if (*_identity(*written), str(_size(str(root), video))) not in trained:
            yield video


def _identity(title: str, label: str) -> tuple[str, str]:
    return composed(title.rpartition("/")[2]).lstrip("'"), label


def _size(root: str, video: Video) -> int:
    try:
        return os.stat(os.path.join(root, video.name)).st_size  # pathlib would triple the time
    except OSError:
        return 0
