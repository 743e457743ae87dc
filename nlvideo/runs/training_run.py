"""Open a training run's folder: start it, or make sure that it is the run that is asked for."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nlvideo.data.config import DataConfig
from nlvideo.data.records import Dataset
from nlvideo.data.splitting import divide, needs_dividing
from nlvideo.digests import file_digest
from nlvideo.errors import first_few
from nlvideo.files import read_json
from nlvideo.models.weights import read_spec
from nlvideo.runs import folder
from nlvideo.runs.ledger import Ledger, Settled
from nlvideo.runs.record import (
    Record,
    another_run,
    read_record,
    require_same,
    write_config,
    write_record,
)
from nlvideo.runs.saved_split import saved_split
from nlvideo.runs.trained_on import trained_on


@dataclass
class TrainingRun:
    """Rank 0's hold on the folder."""

    path: Path
    dataset: Dataset  # in its final splits
    record: Record
    ledger: Ledger
    results: dict[str, Any] | None  # if it is finished

    def note(self, **facts: Any) -> None:
        if (record := replace(self.record, **facts)) != self.record:
            self.record = record
            write_record(self.path, record)

    def settle(self, between: Callable[[], object] = lambda: None) -> Settled:
        settled = self.ledger.settle(between)
        if self.record.format > 1:  # a version-1 run keeps the fingerprint that its siblings have
            self.note(
                **{key: settled.fingerprints[key] for key in ("fingerprint", "pool", "listing")}
            )
        return settled


@contextmanager
def open_run(
    path: Path,
    dataset: Dataset,
    data: DataConfig,
    start: Path | None,
    config: dict[str, Any],
) -> Iterator[TrainingRun]:
    """`start` is the checkpoint in `init`. A finished run's files are never written again."""
    folder.require_free(path)
    seen, drawn = trained_on(start), needs_dividing(dataset, data)
    record = Record(classes=dataset.classes, weights=file_digest(start) if start else None)

    def fresh_split() -> Dataset:
        return divide(dataset, data, seen) if drawn else dataset

    # Before the claim, so that data which cannot be split leaves no folder behind.
    fresh = None if folder.has_progress(path) else fresh_split()
    with ExitStack() as stack:
        stack.enter_context(folder.claimed(path))
        if folder.has_progress(path):
            require_same(path, config, record)
            record = read_record(path)
            _require_classes_of_version_1(path, record, dataset)
            used = {k: v for k, v in dataset.splits.items() if not (data.folds and k == "test")}
            split, saved = saved_split(
                path, replace(dataset, splits=used), drawn=drawn or record.format == 1
            )
        else:
            split, saved = fresh or fresh_split(), None
            write_record(path, record)
        ledger = stack.enter_context(
            closing(Ledger(path, split, seen, saved, score_seen=data.score_seen))
        )
        if folder.is_finished(path):
            ledger.verify()
            yield TrainingRun(path, split, record, ledger, read_json(path / folder.RESULTS))
            return
        write_config(path, config)
        stack.enter_context(folder.noting_failure(path))
        yield TrainingRun(path, split, record, ledger, None)


def _require_classes_of_version_1(path: Path, record: Record, dataset: Dataset) -> None:
    """Its record has no classes, but its weights have them, from the first validation on."""
    if record.classes is None and (path / folder.BEST).exists():
        old, new = read_spec(path / folder.BEST).classes, dataset.classes
        if old != new:
            raise another_run(path, f"the classes were {first_few(old)}, now {first_few(new)}")
