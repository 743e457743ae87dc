"""Say once, early in a run, if the loader keeps the device waiting, and what would mend that."""

import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager

from nlvideo.data.config import DataConfig
from nlvideo.data.records import Dataset
from nlvideo.devices.world import World
from nlvideo.errors import VideoError
from nlvideo.events import warn
from nlvideo.video.file import VideoFile

_WARM_UP, _MEASURED = 3, 15  # steps; the first few start the workers and tune the kernels
# A CPU decodes on the cores that also run the network, so some waiting is unavoidable there.
_TOO_MUCH = {"cuda": 0.25, "cpu": 0.5}


class WaitWatch:
    def __init__(self, dataset: Dataset, config: DataConfig, world: World, workers: int) -> None:
        self._dataset, self._config, self._world, self._workers = dataset, config, world, workers
        self._steps, self._started, self._waited = 0, 0.0, 0.0

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Put it around each step's wait for its batches."""
        self._steps += 1
        asked = time.perf_counter()
        yield
        if self._steps > _WARM_UP:
            self._waited += time.perf_counter() - asked

    def after_step(self, seconds_on_steps: float) -> None:
        if self._steps == _WARM_UP:
            self._started = seconds_on_steps
        elif self._steps == _WARM_UP + _MEASURED:
            share = self._waited / (seconds_on_steps - self._started)
            if share > _TOO_MUCH[self._world.device.type]:
                warn(f"Training waits for data {share:.0%} of the time. {self._remedy()}")

    def _remedy(self) -> str:
        spare = self._world.cores - 1
        if self._workers < spare and self._world.device.type == "cuda":
            return f"There are cores to spare: add run.workers={spare}, and the run will resume."
        if self._is_prepared():
            return "Give the job more cores, or start a new run with train.repeats=2."
        root = self._dataset.root.resolve()
        fast = f"{root}-prepared"
        command = shlex.join(["nlvideo", "prepare", str(root), fast, "--data", self._config.format])
        return f"Run `{command}`, and then resume with {shlex.quote(f'data.root={fast}')}."

    def _is_prepared(self) -> bool:
        try:
            source = self._dataset.open(self._dataset.splits["train"][0])
        except VideoError:
            return False
        return isinstance(source, VideoFile) and source.prepared
