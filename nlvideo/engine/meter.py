"""Loss, accuracy and speed, read from the device only when a row is logged."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from nlvideo.engine.resume import Position
from nlvideo.engine.world import World
from nlvideo.errors import UserError

_MAX_NON_FINITE = 10  # steps in a row


def diverged(step: int) -> UserError:
    return UserError(
        f"Training diverged: the loss or the weights were not finite at step {step}. Saved "
        "checkpoints are unharmed. Lower train.lr or avoid fp16, in a new run.dir."
    )


class Meter:
    def __init__(self, position: Position, world: World, batch_size: int) -> None:
        self._at, self._world, self._batch_size = position, world, batch_size
        self._unread: list[Tensor] = []
        self._steps, self._seconds, self._waited = 0, 0.0, 0.0  # since the last row
        self._last_status = ""

    @contextmanager
    def timing(self, *, waiting: bool = False) -> Iterator[None]:
        started = time.perf_counter()
        yield
        elapsed = time.perf_counter() - started
        self._seconds += elapsed
        self._waited += elapsed * waiting
        self._at.seconds += elapsed

    def add(self, totals: Tensor) -> None:
        self._unread.append(totals)
        self._steps += 1

    def read(self) -> None:
        """Wait for the device, and sum each step's figures over the ranks."""
        if self._unread:
            with self.timing():
                ranks = self._world.gather(torch.stack(self._unread).tolist())
            self._unread.clear()
            for loss, hits in torch.tensor(ranks).sum(0).tolist():
                self._at.unlogged.append([loss, hits])
                self._at.non_finite = 0 if math.isfinite(loss) else self._at.non_finite + 1
        if self._at.non_finite >= _MAX_NON_FINITE:
            raise diverged(self._at.step)

    def row(self) -> dict[str, float | None]:
        """The means since the last row. Steps that overflowed changed nothing, and are left out."""
        self.read()
        finite = [totals for totals in self._at.unlogged if math.isfinite(totals[0])]
        clips = len(finite) * self._batch_size
        loss = sum(loss for loss, _ in finite) / clips if clips else None
        row = {
            "loss": loss,
            "accuracy": 100 * sum(hits for _, hits in finite) / clips if clips else None,
            "clips_per_second": self._speed(),
            "data_wait": self._waited / self._seconds,
        }
        self._last_status = (
            f"loss {math.nan if loss is None else loss:.3f}, {self._speed():.1f} clips/s"
        )
        self._at.unlogged.clear()
        self._steps, self._seconds, self._waited = 0, 0.0, 0.0
        return row

    def status(self) -> str:
        return self._last_status or f"{self._speed():.1f} clips/s"

    def _speed(self) -> float:
        return self._steps * self._batch_size / self._seconds
