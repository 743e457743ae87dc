"""Count the GPUs, and refuse to fall back on the CPU when there is one that torch cannot use."""

import os
import warnings
from pathlib import Path

import torch

from nlvideo.errors import UserError, first_line

_DEVICES = Path("/dev")


def usable_gpus() -> int:
    with warnings.catch_warnings(action="ignore"):
        if torch.cuda.is_available():
            return torch.cuda.device_count()
    if torch.version.cuda and _has_a_gpu():
        try:
            torch.cuda.init()
        except RuntimeError as error:
            raise UserError(
                f"This machine has a GPU that PyTorch cannot use ({first_line(error)}). Check that "
                f"nvidia-smi runs and supports CUDA {torch.version.cuda}, and that LD_LIBRARY_PATH "
                'holds the driver. To run on the CPU, set CUDA_VISIBLE_DEVICES="".'
            ) from None
    return 0


def _has_a_gpu() -> bool:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return visible.strip() not in ("", "-1", "NoDevFiles")
    return any(_DEVICES.glob("nvidia[0-9]*")) or int(os.environ.get("SLURM_GPUS_ON_NODE", 0)) > 0
