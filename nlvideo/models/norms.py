"""Batch norms across a whole network: find them, and fold them away for testing."""

from copy import deepcopy
from itertools import pairwise

import torch
from torch import nn

from nlvideo.models.classifier import Classifier
from nlvideo.nn.layers import BatchNorm, merged


def norms_of(model: nn.Module) -> dict[str, BatchNorm]:
    return {name: part for name, part in model.named_modules() if isinstance(part, BatchNorm)}


@torch.no_grad()
def folded(model: Classifier) -> Classifier:
    """A copy for testing, with each norm merged into the layer registered just before it."""
    model = deepcopy(model).eval()
    for module in list(model.modules()):
        for (_, layer), (name, norm) in pairwise(list(module.named_children())):
            if isinstance(layer, nn.Conv3d | nn.Linear) and isinstance(norm, BatchNorm):
                layer.weight, layer.bias = map(nn.Parameter, merged(layer, norm))
                setattr(module, name, nn.Identity())
    return model.requires_grad_(False)
