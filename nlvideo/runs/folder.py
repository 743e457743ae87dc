"""A run's folder: the names of its files, and who may write them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nlvideo.errors import UserError
from nlvideo.files import FolderBusy, locked, require_ours, write_json, write_text

CONFIG, RECORD, SPLIT, ERROR = "config.yaml", "run.json", "split.csv", "error.txt"
RESUME, METRICS = "resume.pt", "metrics.jsonl"
BEST, FINAL = "best.safetensors", "model.safetensors"
RESULTS = "results.json"
PREDICTIONS = "predictions.csv"
SCORES = "scores.npz"
CONFUSION = "confusion.png"
JOB = "job.json"  # a sweep leaves the job's keys here, before the job starts
_WRITTEN = (
    CONFIG,
    RECORD,
    SPLIT,
    RESUME,
    METRICS,
    BEST,
    FINAL,
    RESULTS,
    PREDICTIONS,
    SCORES,
    CONFUSION,
)
_REMEDY = "Choose a new run.dir."


def is_run(folder: Path) -> bool:
    record = _json_object(folder / RECORD)
    return isinstance(record.get("format"), int) and "fingerprint" in record


def is_planned(folder: Path) -> bool:
    return _json_object(folder / JOB).keys() >= {"data.root", "run.dir"}


def is_finished(folder: Path) -> bool:
    return is_run(folder) and (folder / RESULTS).exists()


def has_progress(folder: Path) -> bool:
    return is_finished(folder) or (is_run(folder) and (folder / RESUME).exists())


def require_free(folder: Path) -> None:
    """Refuse a folder in which a run would replace a file that is not ours."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"run.dir={folder} is a file. Name a folder.")
    if not is_run(folder):
        for name in _WRITTEN:
            require_ours(folder / name, lambda _: is_run(folder), _REMEDY)
        require_ours(folder / ERROR, lambda _: is_planned(folder) or is_run(folder), _REMEDY)


def plan_job(folder: Path, keys: dict[str, Any]) -> None:
    """Leave a sweep's keys for a job, so that a report can list the job before it starts."""
    if not is_run(folder):
        require_ours(folder / JOB, lambda _: is_planned(folder), _REMEDY)
        require_ours(folder / ERROR, lambda _: is_planned(folder), _REMEDY)
        write_json(folder / JOB, keys)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    require_free(folder)
    with locked(folder):
        yield


@contextmanager
def noting_failure(folder: Path) -> Iterator[None]:
    """Within a claim, leave the cause in the folder if the job fails."""
    (folder / ERROR).unlink(missing_ok=True)
    try:
        yield
    except Exception as error:
        _write_failure(folder, error)
        raise


def note_refusal(folder: Path, error: Exception) -> None:
    """For a sweep's job that failed outside its claim, unless the folder is busy or finished."""
    ours = is_run(folder) or is_planned(folder)
    if ours and not isinstance(error, FolderBusy) and not is_finished(folder):
        with suppress(FolderBusy, OSError), locked(folder):
            _write_failure(folder, error)


def _write_failure(folder: Path, error: Exception) -> None:
    with suppress(OSError):  # a full disk must not hide the first cause
        write_text(folder / ERROR, f"{str(error).strip() or type(error).__name__}\n")


def _json_object(path: Path) -> dict[str, Any]:
    """Empty if the file is absent, or is some other tool's."""
    with suppress(OSError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}
