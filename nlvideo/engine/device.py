"""What differs between a CPU and a GPU: number types, copies, and tuning."""

import ctypes
import platform
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Literal

import torch
from torch import Tensor

from nlvideo.errors import UserError

Precision = Literal["auto", "bf16", "fp16", "fp32"]
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return _DTYPES.get(precision, torch.float32)
    native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    if precision == "bf16" and not native_bf16:
        raise UserError(f"{torch.cuda.get_device_name(device)} has no bf16. Use auto or fp16.")
    return _DTYPES.get(precision, torch.bfloat16 if native_bf16 else torch.float16)


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to the device. On a GPU the copy has its own stream, so it overlaps queued work."""
    if device.type != "cuda":
        return tensor.to(device)
    compute, copies = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copies):
        uploaded = tensor.to(device, non_blocking=True)
    compute.wait_stream(copies)
    uploaded.record_stream(compute)
    return uploaded


def tune(device: torch.device) -> None:
    """Set this process up for running a network."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        # glibc hands each large activation back to the kernel, and faults it in again page by page.
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, -1)


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
