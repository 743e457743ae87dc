"""The run's log: JSON lines, mirrored as TensorBoard events and as `Metrics` events."""

import json
import os
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from nlvideo.events import Metrics, emit
from nlvideo.runs.folder import METRICS


class RunLog:
    def __init__(self, folder: Path, state: dict[str, Any] | None) -> None:
        """What was logged after `state` was saved is about to happen again, so it is dropped."""
        self._path = folder / METRICS
        self._step: int = state["step"] if state else 0
        size = state["size"] if state else 0
        # TensorBoard hides the later steps by itself, so no event file is ever deleted.
        purge_step = self._step + 1 if self._path.exists() else None
        self._path.touch()
        os.truncate(self._path, min(size, self._path.stat().st_size))
        self._board = SummaryWriter(str(folder), purge_step=purge_step, flush_secs=10)

    def write(self, step: int, row: dict[str, float | None]) -> None:
        row, self._step = {"step": step, **row}, step
        with self._path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        known = {name: value for name, value in row.items() if value is not None}
        for name in known.keys() - {"step", "epoch"}:
            tag = name.replace("val_", "val/") if name.startswith("val_") else f"train/{name}"
            self._board.add_scalar(tag, known[name], step)
        emit(Metrics(step, known))

    def state_dict(self) -> dict[str, Any]:
        self._board.flush()
        return {"size": self._path.stat().st_size, "step": self._step}

    def close(self) -> None:
        self._board.close()
