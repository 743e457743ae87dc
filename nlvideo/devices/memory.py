"""Copies to the device, how much memory it has, and running out of that."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from nlvideo.errors import UserError

_ALLOCATION_FAILED = "can't allocate memory", "std::bad_alloc", "could not create a memory"


class OutOfMemory(UserError):
    """It strikes one rank, while the others carry on and wait for that one."""


def upload(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """On a GPU the copies have their own stream, so they overlap the work that is queued."""
    if device.type != "cuda":
        return [tensor.to(device) for tensor in tensors]
    compute = torch.cuda.current_stream(device)
    copies = _copy_stream(device)
    with torch.cuda.stream(copies):
        uploaded = [tensor.to(device, non_blocking=True) for tensor in tensors]
    compute.wait_stream(copies)
    for tensor in uploaded:
        tensor.record_stream(compute)
    return uploaded


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@contextmanager
def memory_errors(remedy: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise OutOfMemory(f"The GPU ran out of memory. {remedy}") from None
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(s in str(error) for s in _ALLOCATION_FAILED):
            raise
        raise OutOfMemory(f"The machine ran out of memory. {remedy}") from None


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
