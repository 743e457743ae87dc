"""Settings of the whole process that make a network faster, each put back afterwards."""

import ctypes
import os
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # glibc's numbers for them
_WITHOUT_PLANS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_random_state = threading.RLock()


@contextmanager
def tuned(device: torch.device, *, steady_shapes: bool) -> Iterator[None]:
    """cuDNN tunes itself anew for each shape, which pays only if the same shapes keep coming."""
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.callback(
                setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark
            )
            torch.backends.cudnn.benchmark = steady_shapes
            if not steady_shapes:
                stack.enter_context(sdpa_kernel(_WITHOUT_PLANS))
        else:
            stack.enter_context(keeping_freed_memory())
        yield


class _Allocator:
    """glibc hands each large activation back to the kernel, and faults it in again page by page."""

    def __init__(self) -> None:
        self._users, self._lock = 0, threading.Lock()
        by_user = any(
            name.startswith(("MALLOC_M", "MALLOC_T", "GLIBC_TUNABLES")) for name in os.environ
        )
        self._mallopt: Callable[[int, int], object] = lambda *_: None
        if platform.libc_ver()[0] == "glibc" and not by_user:
            self._mallopt = ctypes.CDLL(None).mallopt

    @contextmanager
    def keeping_freed_memory(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            self._users += change
            self._mallopt(_MMAP_MAX, 0 if self._users else 65_536)
            # Afterwards, the thresholds are those that glibc itself settles on for large arrays.
            self._mallopt(_MMAP_THRESHOLD, 32 << 20)
            self._mallopt(_TRIM_THRESHOLD, -1 if self._users else 64 << 20)


keeping_freed_memory = _Allocator().keeping_freed_memory


def map_on_single_cores[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Cores that each take an item never wait for each other, as they do within one product."""

    def use_one_core() -> None:
        torch.get_num_threads()  # a thread's first such call would otherwise undo the next
        torch.set_num_threads(1)

    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(cores, initializer=use_one_core)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)  # which is also what new threads start with


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """torch's random numbers start from `seed`, and afterwards carry on from where they were."""
    generators = [torch.default_generator]
    if device and device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index or 0])
    with _random_state:  # another thread's run would otherwise draw from them too
        states = [generator.get_state() for generator in generators]
        try:
            for generator in generators:
                generator.manual_seed(seed)
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
