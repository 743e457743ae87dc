"""The `train` keys, and the optimiser and schedule that they describe."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch.optim import SGD, AdamW, Optimizer

from nlvideo.engine.device import Precision
from nlvideo.errors import require_range
from nlvideo.models.classifier import Classifier
from nlvideo.models.norms import norms_of

# Learning rate, the head's multiple of it, and weight decay.
_DEFAULTS = {"adamw": (1e-4, 10.0, 0.05), "sgd": (0.0025, 1.0, 1e-4)}


@dataclass(frozen=True, kw_only=True)
class Training:
    epochs: int = 30
    steps: int | None = None  # the run's length in updates, in place of epochs
    batch_size: int = 8  # clips an update, over all devices
    micro_batch: int = 8  # clips a forward pass, at most
    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: float | None = None  # this and the next two default by the optimiser
    head_lr_scale: float | None = None
    weight_decay: float | None = None
    momentum: float = 0.9
    schedule: Literal["cosine", "step"] = "cosine"
    warmup: float = 0.1  # this and the milestones are shares of the run
    milestones: tuple[float, ...] = (0.375, 0.75)  # the step schedule divides by ten at each
    clip_grad: float | None = 5.0
    dropout: float = 0.5
    bn: Literal["train", "frozen", "precise", "sync"] = "train"
    precise_bn_batches: int = 200
    freeze: Literal["none", "stem", "res2", "res3", "res4", "res5"] = "none"  # and all before it
    label_smoothing: float = 0.0
    mixup: float = 0.0  # this and the next are the alpha of a beta distribution; 0 is off
    cutmix: float = 0.0
    balanced: bool = False  # draw every class equally often
    repeats: int = 1  # clips from each decoded video
    val_epochs: int = 1  # between validations
    precision: Precision = "auto"
    checkpointing: bool = False  # recompute activations in the backward pass
    compile: bool = False

    def __post_init__(self) -> None:
        counts = "epochs", "steps", "batch_size", "micro_batch", "precise_bn_batches", "val_epochs"
        sizes = "lr", "head_lr_scale", "weight_decay", "mixup", "cutmix"
        shares = "momentum", "warmup", "dropout", "label_smoothing"
        limits = {
            **dict.fromkeys(counts, (1, math.inf)),
            **dict.fromkeys(sizes, (0, math.inf)),
            **dict.fromkeys(shares, (0, 0.99)),
            "clip_grad": (1e-6, math.inf),
            "repeats": (1, self.batch_size),
        }
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is not None:
                require_range(f"train.{name}", value, low, high)
        for milestone in self.milestones:
            require_range("train.milestones", milestone, 0, 1)

    def lr_factor(self, step: int, steps: int) -> float:
        warmup = round(self.warmup * steps)
        if step < warmup:
            return (step + 1) / (warmup + 1)
        if self.schedule == "step":
            return 0.1 ** sum(step >= milestone * steps for milestone in self.milestones)
        return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2

    def shares(self, rank: int, ranks: int) -> list[range]:
        """The parts of a batch that one rank runs, one a forward pass, as even as can be."""
        passes = min(
            math.ceil(self.batch_size / ranks / self.micro_batch), self.batch_size // ranks
        )
        edges = [self.batch_size * part // (passes * ranks) for part in range(passes * ranks + 1)]
        return [range(edges[i], edges[i + 1]) for i in range(rank * passes, (rank + 1) * passes)]


def build_optimizer(model: Classifier, config: Training) -> Optimizer:
    typed = config.lr, config.head_lr_scale, config.weight_decay
    pairs = zip(typed, _DEFAULTS[config.optimizer], strict=True)
    lr, head_scale, decay = (default if value is None else value for value, default in pairs)
    undecayed = {p for norm in norms_of(model).values() for p in norm.parameters()}
    head = set(model.head.parameters())
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": params, "lr": rate, "peak_lr": rate, "weight_decay": weight_decay}
        for params, rate, weight_decay in (
            ([p for p in trained if p not in undecayed and p not in head], lr, decay),
            ([p for p in trained if p in undecayed], lr, 0.0),
            ([p for p in trained if p in head], lr * head_scale, decay),
        )
    ]
    # Fused optimisers can skip an update on the device, without asking the host.
    if config.optimizer == "adamw":
        return AdamW(groups, betas=(config.momentum, 0.999), fused=True)
    optimizer = SGD(groups, momentum=config.momentum, nesterov=config.momentum > 0, fused=True)
    for parameter in trained:  # left to SGD, a skipped first update leaves these uninitialised
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer
