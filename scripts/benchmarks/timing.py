"""Take turns, take medians, and print a row a comparison."""

import os
import random
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch

from nlvideo.engine.device import Precision, autocast, compute_dtype

OURS = "nlvideo"
Contenders = Mapping[str, Callable[[], object]]


@dataclass(frozen=True, kw_only=True)
class Setting:
    device: torch.device
    clips: int  # in a batch
    rounds: int
    side: int = 224  # pixels
    precision: Precision = "auto"

    def autocast(self) -> AbstractContextManager[object]:
        return autocast(self.device, compute_dtype(self.precision, self.device))


def seconds(work: Callable[[], object]) -> float:
    _wait_for_gpu()
    started = time.perf_counter()
    work()
    _wait_for_gpu()
    return time.perf_counter() - started


def race(contenders: Contenders, rounds: int, *, warm_up: int = 1) -> dict[str, float]:
    """Median seconds. Each round has a new order, so that a noisy machine slows all alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(warm_up + rounds):
        for name in random.Random(number).sample(list(contenders), len(contenders)):
            times[name].append(seconds(contenders[name]))
    return {name: statistics.median(taken[warm_up:]) for name, taken in times.items()}


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """The most tensor memory that `work` holds at once, beyond what was held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # silent
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def require_same(what: str, ours: torch.Tensor, theirs: torch.Tensor, share: float) -> None:
    error = float((ours.float() - theirs.float()).norm() / theirs.float().norm())
    if not error < share:
        raise SystemExit(f"{what}: the two sides differ by {error:.2%}; timing them means nothing.")


def show(title: str, figures: Mapping[str, float], unit: str = "ms") -> None:
    """The ratio is the best peer's figure over ours. Names that start with ours are not peers."""
    scale = {"ms": 1e3, "MiB": 2**-20}[unit]
    best = min(value for name, value in figures.items() if not name.startswith(OURS))
    cells = "; ".join(f"{name} {value * scale:,.1f}" for name, value in figures.items())
    print(f"{title:<52} {best / figures[OURS]:6.2f}x  {unit}: {cells}", flush=True)


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
