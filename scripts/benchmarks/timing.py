"""Take turns, take medians, and print one row for each comparison."""

import os
import platform
import random
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.metadata import version

import torch

from nlvideo.data.workers import usable_cores
from nlvideo.devices.precision import DTYPES, Precision, autocast, has_native_bf16

OURS = "nlvideo"
Contenders = Mapping[str, Callable[[], object]]


@dataclass(frozen=True, kw_only=True)
class Setting:
    device: torch.device
    clips: int  # in a batch
    rounds: int
    side: int = 224  # pixels
    precision: Precision = "fp32"

    def autocast(self) -> AbstractContextManager[object]:
        return autocast(self.device, DTYPES[self.precision])

    def describe(self) -> str:
        native = "with" if has_native_bf16(self.device) else "without"
        if self.device.type == "cuda":
            hardware = torch.cuda.get_device_name()
        else:
            hardware = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
        return (
            f"{hardware}, {native} native bf16; {usable_cores()} cores; {self.precision}; "
            f"torch {torch.__version__}; av {version('av')}"
        )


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
    scale = {"ms": 1e3, "s": 1, "MiB": 2**-20, "cores": 1, "operators": 1}[unit]
    best = min(value for name, value in figures.items() if not name.startswith(OURS))
    cells = "; ".join(f"{name} {value * scale:,.1f}" for name, value in figures.items())
    print(f"{title:<60} {best / figures[OURS]:6.2f}x  {unit}: {cells}", flush=True)


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
