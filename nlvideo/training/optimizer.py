"""The optimiser, and which parameters learn at which rate."""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import nn
from torch.optim import SGD, AdamW, Optimizer

from nlvideo.models.classifier import Classifier
from nlvideo.nn.block import NonLocalBlock
from nlvideo.nn.layers import BatchNorm
from nlvideo.training.config import Training


class _Rates(NamedTuple):
    lr: float
    head_lr_scale: float
    weight_decay: float


_DEFAULTS = {"adamw": _Rates(1e-4, 10.0, 0.05), "sgd": _Rates(0.0025, 1.0, 1e-4)}
_NORMS = BatchNorm, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm


def build_optimizer(model: Classifier, config: Training) -> Optimizer:
    groups = _parameter_groups(model, config)
    # Fused optimisers can skip an update on the device, without asking the host.
    if config.optimizer == "adamw":
        return AdamW(groups, betas=(config.momentum, 0.999), fused=True)
    optimizer = SGD(groups, momentum=config.momentum, nesterov=config.momentum > 0, fused=True)
    for parameter in model.parameters():
        if parameter.requires_grad:  # SGD leaves these uninitialised if its first update is skipped
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def _parameter_groups(model: Classifier, config: Training) -> list[dict[str, object]]:
    typed = {name: value for name in _Rates._fields if (value := getattr(config, name)) is not None}
    rates = _DEFAULTS[config.optimizer]._replace(**typed)
    scales = _layer_scales(model, config)
    # Saved optimisers depend on these three groups coming first, in this order.
    members: dict[tuple[str, float], list[nn.Parameter]] = defaultdict(list)
    members.update({(kind, 1.0): [] for kind in ("weights", "norms", "head")})
    for module in model.modules():
        kind = (
            "head" if module is model.head else "norms" if isinstance(module, _NORMS) else "weights"
        )
        learning = [p for p in module.parameters(recurse=False) if p.requires_grad]
        if learning:
            members[kind, scales.get(module, 1.0)] += learning
    groups = []
    for (kind, scale), parameters in members.items():
        lr = rates.lr * scale * (rates.head_lr_scale if kind == "head" else 1)
        decay = 0.0 if kind == "norms" else rates.weight_decay
        groups.append({"params": parameters, "lr": lr, "peak_lr": lr, "weight_decay": decay})
    return groups


def _layer_scales(model: Classifier, config: Training) -> dict[nn.Module, float]:
    """The backbone's last layer has one factor of the decay. Blocks and the head have none."""
    scales: dict[nn.Module, float] = {}
    scale = 1.0
    for turn in reversed(model.order):
        layer = model.get_submodule(turn)
        if not isinstance(layer, NonLocalBlock) and next(layer.parameters(), None) is not None:
            scale *= config.layer_decay
            scales |= dict.fromkeys(model.modules_of(turn), scale)
    return scales
