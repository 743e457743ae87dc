"""Run a reader in worker processes, ahead of the model."""

import os
import shutil
import signal
import sys
import warnings
from collections.abc import Generator, Iterable
from typing import Any

from torch.utils.data import DataLoader

from nlvideo.errors import UserError
from nlvideo.events import STOP_SIGNALS

_PREFETCH = 2  # batches a worker
_SHARED_MEMORY = "/dev/shm"


def load(reader: Any, keys: Iterable[Any], *, workers: int, pin: bool) -> Generator[Any]:
    """Yield `reader[key]` for each key, in order. Close the generator to end the workers."""
    # Workers inherit the blocked signals, so a stop sent to the whole process group leaves them
    # to serve the step that is under way.
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")
            batches = iter(
                DataLoader(
                    reader,
                    batch_size=None,
                    sampler=keys,
                    collate_fn=_unchanged,
                    num_workers=workers,
                    pin_memory=pin,
                    prefetch_factor=_PREFETCH if workers else None,
                    # Forking shares the video list; a spawned rank would otherwise spawn again.
                    multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
                )
            )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
    try:
        yield from batches
    finally:
        # Left to the garbage collector, this can come after multiprocessing's exit handler, which
        # would wait for ever on workers that block its SIGTERM.
        if shut_down := getattr(batches, "_shutdown_workers", None):
            shut_down()


def require_shared_memory(batch_bytes: int, workers: int) -> None:
    """Refuse at the start what would later kill a worker with a bus error."""
    if not workers or not os.path.isdir(_SHARED_MEMORY):
        return
    needed, free = batch_bytes * workers * (_PREFETCH + 2), shutil.disk_usage(_SHARED_MEMORY).free
    if needed > free:
        raise UserError(
            f"{workers} loader workers need {needed >> 20} MiB of shared memory, and "
            f"{_SHARED_MEMORY} has {free >> 20} MiB free. Start the container with "
            f"--shm-size={(2 * needed >> 30) + 1}g, or lower run.workers (0 needs none)."
        )


def _unchanged(item: Any) -> Any:
    return item
