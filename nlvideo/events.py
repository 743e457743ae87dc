"""What a long job tells its caller. Jobs are generators of these records, and draw nothing."""

import signal
from collections.abc import Generator
from dataclasses import dataclass
from typing import TypeVar

# What asks a job to save and stop: Ctrl-C, a scheduler, and submitit's warning of a time limit.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


@dataclass(frozen=True)
class Notice:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Progress:
    task: str
    done: int
    total: int
    detail: str = ""


Result = TypeVar("Result")
Job = Generator[Notice | Progress, None, Result]


def finish(job: Job[Result]) -> Result:
    """Run a job in silence."""
    while True:
        try:
            next(job)
        except StopIteration as end:
            return end.value
