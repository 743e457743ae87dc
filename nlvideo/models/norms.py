"""Batch norms across a whole network: find them, and fold them away for testing."""

from copy import deepcopy
from itertools import pairwise

import torch
from torch import nn

from nlvideo.models.classifier import Classifier

BatchNorm = nn.BatchNorm3d | nn.SyncBatchNorm


def norms_of(model: nn.Module) -> dict[str, BatchNorm]:
    return {name: part for name, part in model.named_modules() if isinstance(part, BatchNorm)}


@torch.no_grad()
def folded(model: Classifier) -> Classifier:
    """A copy for testing, with each norm merged into the layer registered just before it."""
    model = deepcopy(model).eval().requires_grad_(False)
    for module in list(model.modules()):
        for (_, layer), (name, norm) in pairwise(list(module.named_children())):
            if isinstance(layer, nn.Conv3d | nn.Linear) and isinstance(norm, BatchNorm):
                assert norm.running_mean is not None
                assert norm.running_var is not None
                gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
                shift = -norm.running_mean if layer.bias is None else layer.bias - norm.running_mean
                layer.weight.transpose(0, -1).mul_(gain)
                layer.bias = nn.Parameter(shift * gain + norm.bias, requires_grad=False)
                setattr(module, name, nn.Identity())
    return model
