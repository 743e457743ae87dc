"""Lift dark frames into the range that pretrained networks have seen."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

_TARGET = 0.3  # the mean, from 0 to 1, that a darker frame is raised towards
_DARKEST = 0.008  # a darker mean is treated as this one, so that black does not turn into noise


class Brighten(nn.Module):
    """A gamma curve for each frame of normalised clips (B, 3, T, H, W). Others pass unchanged."""

    per_frame = True
    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(1, 3, 1, 1, 1), persistent=False)

    def forward(self, clips: Tensor) -> Tensor:
        pixels = clips.contiguous() * self.std + self.mean  # whole planes vectorise
        # Undoing the normalisation leaves black a rounding error away from zero.
        pixels = torch.where(pixels < 1e-4, 0, pixels)
        brightness = pixels.mean((1, 3, 4), keepdim=True).clamp(_DARKEST, _TARGET)
        return (pixels ** (math.log(_TARGET) / brightness.log()) - self.mean) / self.std
