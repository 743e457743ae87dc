"""The run's log: JSON lines, mirrored as TensorBoard events."""

import json
import os
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from nlvideo.engine.folder import METRICS


class RunLog:
    """Opens at `size` bytes: what was logged after the last save is about to happen again."""

    def __init__(self, folder: Path, size: int) -> None:
        self._path = folder / METRICS
        self._path.touch()
        os.truncate(self._path, min(size, self.size))
        for events in folder.glob("events.out.tfevents.*"):
            events.unlink()
        self._board = SummaryWriter(str(folder), flush_secs=10)
        for line in self._path.read_text().splitlines(keepends=True):
            if line.endswith("\n"):
                self._mirror(json.loads(line))

    @property
    def size(self) -> int:
        return self._path.stat().st_size

    def write(self, row: dict[str, float | None]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        self._mirror(row)

    def close(self) -> None:
        self._board.close()

    def _mirror(self, row: dict[str, float | None]) -> None:
        for name, value in row.items():
            if name not in ("step", "epoch") and value is not None:
                tag = name.replace("val_", "val/") if name.startswith("val_") else f"train/{name}"
                self._board.add_scalar(tag, value, row["step"])
