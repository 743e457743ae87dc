"""Which number type a network computes in."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal

import torch
from torch import nn

from nlvideo.errors import UserError

Precision = Literal["auto", "bf16", "fp16", "fp32"]
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
# The layers of a smaller network are too narrow to fill a CPU's bf16 units, so it would only pay
# for the conversions.
_MIN_PARAMETERS_FOR_BF16 = 1_000_000


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def resolve_precision(wanted: Precision, device: torch.device, model: nn.Module) -> Precision:
    """Anything but "auto"."""
    native = has_native_bf16(device)
    if device.type == "cuda":
        if wanted == "bf16" and not native:
            raise UserError(f"{torch.cuda.get_device_name(device)} has no bf16. Use auto or fp16.")
        automatic: Precision = "bf16" if native else "fp16"
    else:
        large = sum(p.numel() for p in model.parameters()) >= _MIN_PARAMETERS_FOR_BF16
        automatic = "bf16" if native and large else "fp32"
    return automatic if wanted == "auto" else wanted


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)
