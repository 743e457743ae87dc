"""Loss, accuracy and speed, read from the device only when a row is logged."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from nlvideo.devices.world import World


class Meter:
    def __init__(self, world: World, batch_size: int) -> None:
        self._world, self._batch_size = world, batch_size
        self.seconds = 0.0  # spent on steps, in the whole run
        self.skipped = 0  # updates, because their gradients were not finite
        self.skipped_in_a_row = 0
        self._unread: list[Tensor] = []
        self._unlogged: list[list[float]] = []  # each step's summed loss and hits
        self._recent_steps, self._recent_seconds, self._recent_wait = 0, 0.0, 0.0
        self._last_status = ""

    @contextmanager
    def timing(self, *, waiting: bool = False) -> Iterator[None]:
        started = time.perf_counter()
        yield
        elapsed = time.perf_counter() - started
        self.seconds += elapsed
        self._recent_seconds += elapsed
        self._recent_wait += elapsed * waiting

    def add(self, totals: Tensor) -> None:
        self._unread.append(totals)
        self._recent_steps += 1

    def read(self) -> None:
        """Wait for the device, and sum each step's figures over the ranks."""
        if not self._unread:
            return
        with self.timing():
            ranks = self._world.gather(torch.stack(self._unread).tolist())
        self._unread.clear()
        for loss, hits, skipped in torch.tensor(ranks).sum(0).tolist():
            self._unlogged.append([loss, hits])
            self.skipped += skipped > 0
            self.skipped_in_a_row = self.skipped_in_a_row + 1 if skipped else 0

    def row(self) -> dict[str, float | None]:
        """The means since the last row. Steps that overflowed changed nothing, and are left out."""
        self.read()
        finite = [totals for totals in self._unlogged if math.isfinite(totals[0])]
        clips, speed = len(finite) * self._batch_size, self._speed()
        loss = sum(loss for loss, _ in finite) / clips if clips else None
        row = {
            "loss": loss,
            "accuracy": 100 * sum(hits for _, hits in finite) / clips if clips else None,
            "clips_per_second": speed,
            "data_wait": self._recent_wait / self._recent_seconds,
        }
        self._last_status = f"loss {math.nan if loss is None else loss:.3f}, {speed:.1f} clips/s"
        self._unlogged.clear()
        self._recent_steps, self._recent_seconds, self._recent_wait = 0, 0.0, 0.0
        return row

    def status(self) -> str:
        return self._last_status or f"{self._speed():.1f} clips/s"

    def state_dict(self) -> dict[str, Any]:
        self.read()
        skips = {"skipped": self.skipped, "in_a_row": self.skipped_in_a_row}
        return {"unlogged": self._unlogged, "seconds": self.seconds, **skips}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._unlogged = state["unlogged"]
        self.seconds = state["seconds"]
        self.skipped = state["skipped"]
        self.skipped_in_a_row = state["in_a_row"]

    def _speed(self) -> float:
        return self._recent_steps * self._batch_size / self._recent_seconds
