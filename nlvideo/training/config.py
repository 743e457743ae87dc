"""The keys of `nlvideo train`, and the plan that they resolve to."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from nlvideo.clips import Clip, Views
from nlvideo.data.config import DataConfig
from nlvideo.devices.precision import Precision
from nlvideo.errors import UserError, require_range
from nlvideo.models.placement import NonLocal
from nlvideo.models.spec import ModelSpec, Readout
from nlvideo.models.start import Start
from nlvideo.runs.config import RunConfig

_LIMITS: dict[str, tuple[float, float]] = {
    "epochs": (1, math.inf),
    "steps": (1, math.inf),
    "batch_size": (1, 65_536),
    "micro_batch": (1, math.inf),
    "lr": (0, math.inf),
    "head_lr_scale": (0, math.inf),
    "layer_decay": (0.01, 1),
    "weight_decay": (0, math.inf),
    "momentum": (0, 0.99),
    "warmup": (0, 0.99),
    "clip_grad": (1e-6, math.inf),
    "dropout": (0, 0.99),
    "precise_bn_batches": (1, math.inf),
    "label_smoothing": (0, 0.99),
    "mixup": (0, math.inf),
    "cutmix": (0, math.inf),
    "ema": (0, 0.999999),
    "views": (1, 10_000),
    "val_epochs": (1, math.inf),
}


@dataclass(frozen=True, kw_only=True)
class Training:
    epochs: int = 30
    steps: int | None = None  # the run's length in updates, in place of epochs
    batch_size: int = 8  # clips in an update, over all devices
    micro_batch: int = 8  # clips in a forward pass, at most
    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: float | None = None  # the optimiser decides its default, and that of the next two
    head_lr_scale: float | None = None
    weight_decay: float | None = None
    layer_decay: float = 1.0  # each layer's learning rate, as a share of the next one's
    momentum: float = 0.9
    schedule: Literal["cosine", "step"] = "cosine"
    warmup: float = 0.1  # this and the milestones are shares of the run
    milestones: tuple[float, ...] = (0.375, 0.75)  # the step schedule divides by ten at each
    clip_grad: float | None = 5.0
    dropout: float = 0.5
    bn: Literal["train", "frozen", "precise", "sync"] = "train"
    precise_bn_batches: int = 200
    freeze: str = "none"  # a stage that stays fixed, with all before it; or "all"
    views: int | None = None  # each video has only this many clips
    augment: Literal["none", "colour", "randaugment"] = "none"
    label_smoothing: float = 0.0
    mixup: float = 0.0  # this and the next are the alpha of a beta distribution; 0 is off
    cutmix: float = 0.0
    ema: float | None = None  # the decay of the weight average that is scored and saved
    multigrid: bool = False
    balanced: bool = False  # draw every class equally often
    repeats: int = 1  # clips from each decoded video
    val_epochs: int = 1  # between validations
    precision: Precision = "auto"
    checkpointing: bool = False  # recompute activations in the backward pass
    compile: bool | Literal["auto"] | None = None  # by default auto, for a long run on a GPU

    def __post_init__(self) -> None:
        for name, (low, high) in (_LIMITS | {"repeats": (1, self.batch_size)}).items():
            if (value := getattr(self, name)) is not None:
                require_range(f"train.{name}", value, low, high)
        for milestone in self.milestones:
            require_range("train.milestones", milestone, 0, 1)
        if self.views and self.freeze != "none" and (self.mixup or self.cutmix):
            raise UserError(
                "train.mixup and train.cutmix make new pictures, which the stored clips of "
                "train.views cannot give. Set train.views=null, or leave those two at 0."
            )
        if self.views and self.multigrid:
            raise UserError("train.multigrid changes the clips that train.views fixes. Choose one.")

    def lr_factor(self, step: int, steps: int) -> float:
        warmup = round(self.warmup * steps)
        if step < warmup:
            return (step + 1) / (warmup + 1)
        if self.schedule == "step":
            return 0.1 ** sum(step >= milestone * steps for milestone in self.milestones)
        return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2

    def most_passes(self, ranks: int) -> int:
        return math.ceil(self.batch_size / ranks / self.micro_batch)

    def passes(self, rank: int, ranks: int) -> list[range]:
        """The places in a batch that one rank runs in each forward pass, as even as can be."""
        each = self.most_passes(ranks)
        slots = range(rank * each, (rank + 1) * each + 1)
        edges = [self.batch_size * slot // (each * ranks) for slot in slots]
        return [range(first, after) for first, after in pairwise(edges) if after > first]


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    model: str = "i3d_r50"
    stem: str | None = None  # by default the model's own
    readout: Readout = "mean"
    init: str = "imagenet"
    # Whether the checkpoint in `init` sets the network and the clip where nothing else does.
    # With "always", it overrides the experiment too.
    inherit: bool | Literal["always"] = True
    nl: NonLocal = field(default_factory=NonLocal)
    clip: Clip = field(default_factory=Clip)
    data: DataConfig = field(default_factory=DataConfig)
    train: Training = field(default_factory=Training)
    test: Views = field(default_factory=Views)
    run: RunConfig = field(default_factory=RunConfig)
    seed: int = 0

    def __post_init__(self) -> None:
        require_range("seed", self.seed, 0, 2**63 - 1)


@dataclass(frozen=True)
class TrainPlan:
    config: TrainConfig
    spec: ModelSpec  # except for its classes, which the data gives
    start: Start
