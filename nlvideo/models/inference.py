"""A model's batch norms, and a copy of it that is made for testing."""

from copy import deepcopy
from itertools import pairwise

import torch
from torch import nn

from nlvideo.models.classifier import Classifier
from nlvideo.nn.block import NonLocalBlock
from nlvideo.nn.layers import BatchNorm, Linear, merged
from nlvideo.nn.packed import PackedLinear, can_pack


def norms_of(model: nn.Module) -> dict[str, BatchNorm]:
    return {name: part for name, part in model.named_modules() if isinstance(part, BatchNorm)}


@torch.no_grad()
def for_inference(
    model: Classifier, device: torch.device | None = None, dtype: torch.dtype = torch.float32
) -> Classifier:
    """Norms are merged into the layers before them. Untouched weights share the model's memory.

    The weights that autocast would convert to `dtype` in every pass are converted once.
    """
    shared = {id(p): nn.Parameter(p.detach(), requires_grad=False) for p in model.parameters()}
    copy = deepcopy(model, shared).eval().to(device)
    for module in [module for module in copy.modules() if copy.folds_norms(module)]:
        for (_, layer), (name, norm) in pairwise(list(module.named_children())):
            if isinstance(layer, nn.Conv3d | nn.Linear) and isinstance(norm, BatchNorm):
                weight, bias = merged(layer, norm)
                layer.weight = nn.Parameter(weight, False)
                layer.bias = nn.Parameter(bias, False)
                setattr(module, name, nn.Identity())
    for layer in copy.modules():
        if type(layer) is nn.Linear:  # another library's layers get our choice of kernel too
            layer.__class__ = Linear
    if dtype != torch.float32:
        in_blocks = {m for b in copy.modules() if isinstance(b, NonLocalBlock) for m in b.modules()}
        for turn in copy.order:
            for layer in set(copy.modules_of(turn)) - in_blocks:
                if type(layer) is Linear and can_pack(layer, dtype):
                    PackedLinear.convert(layer)
                elif isinstance(layer, nn.Linear | nn.Conv2d | nn.Conv3d):
                    layer.to(dtype)
    return copy
