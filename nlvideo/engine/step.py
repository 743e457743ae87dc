"""One update of the weights, with no wait for the device."""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from nlvideo.data.training import Batch
from nlvideo.engine.device import autocast, compute_dtype, upload
from nlvideo.engine.optim import Training, build_optimizer
from nlvideo.engine.world import World
from nlvideo.errors import UserError
from nlvideo.models.architectures import STAGES
from nlvideo.models.classifier import Classifier
from nlvideo.models.norms import norms_of
from nlvideo.nn.insert import CHILD

Mixer = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class Learner:
    """A model in training, with its optimiser. What is switched off is a no-op, not a branch."""

    def __init__(
        self,
        model: Classifier,
        config: Training,
        world: World,
        *,
        seed: int = 0,
        pretrained: bool = False,
        new_blocks: Collection[str] = (),
    ) -> None:
        self.config, self.world, self.seed = config, world, seed
        self.dtype = compute_dtype(config.precision, world.device)
        self.model = model.to(world.device).train()
        model.recompute, model.dropout.p = config.checkpointing, config.dropout
        if config.bn == "sync" and world.size > 1:
            nn.SyncBatchNorm.convert_sync_batchnorm(model)
        _freeze(model, config, pretrained, new_blocks)
        self.optimizer = build_optimizer(model, config)
        self.scaler = torch.amp.GradScaler(world.device.type, enabled=self.dtype == torch.float16)
        self._parallel = None
        if world.size > 1:
            self._parallel = DistributedDataParallel(model, gradient_as_bucket_view=True)
        network = self._parallel or model
        self._forward = torch.compile(network) if config.compile else network
        self._mix = _mixer(config)
        self._statistics = _RunningStatistics(model)
        self._trained = [p for p in model.parameters() if p.requires_grad]

    def step(self, batches: Sequence[Batch], step: int, steps: int) -> Tensor:
        """Learn from this rank's micro-batches; their summed loss and hits stay on the device."""
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * self.config.lr_factor(step, steps)
        totals = []
        for number, batch in enumerate(batches):
            # Dropout and mixing follow from the step, so there is no random state to save.
            place = [self.seed, step, self.world.rank * len(batches) + number]
            torch.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
            last = number == len(batches) - 1
            with self._parallel.no_sync() if self._parallel and not last else nullcontext():
                totals.append(self._accumulate(batch))
        self._update()
        return torch.stack(totals).sum(0)

    def inputs(self, batch: Batch) -> Tensor:
        return self.model.normalise(upload(batch.frames, self.world.device))

    def _accumulate(self, batch: Batch) -> Tensor:
        labels = upload(batch.targets, self.world.device)
        clips, targets = self._mix(self.inputs(batch), labels)
        before = self._statistics.read()
        with autocast(self.world.device, self.dtype):
            logits = self._forward(clips).float()
        after = self._statistics.read()
        loss = _summed_loss(
            logits, targets, self.config.label_smoothing, self.model.spec.multi_label
        )
        # DDP averages gradients over the ranks.
        self.scaler.scale(loss * (self.world.size / self.config.batch_size)).backward()
        # This undoes an overflow, and the second update that recomputed activations make.
        self._statistics.write(torch.where(after.isfinite().all(), after, before))
        return torch.stack([loss.detach(), labels.gather(1, logits.argmax(1, keepdim=True)).sum()])

    def _update(self) -> None:
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.get_total_norm([p.grad for p in self._trained if p.grad is not None])
        if self.config.clip_grad:
            nn.utils.clip_grads_with_norm_(self._trained, self.config.clip_grad, norm)
        if not self.scaler.is_enabled():
            # The flag by which a loss scaler tells a fused optimiser to skip its update.
            self.optimizer.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()


class _RunningStatistics:
    """The running means and variances of the norms that train, as one vector."""

    def __init__(self, model: Classifier) -> None:
        norms = [norm for norm in norms_of(model).values() if norm.training]
        self._buffers = [b for norm in norms for b in norm.buffers() if b.is_floating_point()]
        self._buffers = self._buffers or [model.mean.new_zeros(1)]

    def read(self) -> Tensor:
        return torch.cat(self._buffers)

    def write(self, values: Tensor) -> None:
        torch._foreach_copy_(self._buffers, values.split([len(b) for b in self._buffers]))


def require_supported(config: Training, world: World) -> None:
    if world.size > config.batch_size:
        raise UserError(
            f"{world.size} devices cannot share train.batch_size={config.batch_size}. "
            f"Use at most {config.batch_size} devices, or a larger batch."
        )
    if config.bn == "sync" and world.size > 1 and world.device.type != "cuda":
        raise UserError("train.bn=sync needs GPUs, and there are none. Use train or frozen.")
    compute_dtype(config.precision, world.device)


def _freeze(
    model: Classifier, config: Training, pretrained: bool, new_blocks: Collection[str]
) -> None:
    """New blocks always train: a frozen zero scale would switch one off for ever."""
    parts = ("none", "stem", *STAGES)
    early = parts[1 : parts.index(config.freeze) + 1]
    fresh = tuple(f"{site}.{CHILD}." for site in new_blocks)
    for name, parameter in model.named_parameters():
        if name.startswith(early) and not name.startswith(fresh):
            parameter.requires_grad_(False)
    for name, norm in norms_of(model).items():
        if (config.bn == "frozen" or name.startswith(early)) and not name.startswith(fresh):
            norm.eval()
            if pretrained:  # from scratch, each residual branch starts with a zero scale too
                norm.requires_grad_(False)


def _summed_loss(logits: Tensor, targets: Tensor, smoothing: float, multi_label: bool) -> Tensor:
    if not multi_label:
        return F.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)
    smoothed = targets * (1 - smoothing) + smoothing / 2
    return F.binary_cross_entropy_with_logits(logits, smoothed, reduction="sum")


def _mixer(config: Training) -> Mixer:
    if not config.mixup and not config.cutmix:
        return lambda clips, targets: (clips, targets)
    from torchvision import tv_tensors  # slow to import
    from torchvision.transforms import v2

    kinds = (v2.MixUp, config.mixup), (v2.CutMix, config.cutmix)
    mix = v2.RandomChoice([kind(alpha=alpha) for kind, alpha in kinds if alpha])

    def apply(clips: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        mixed, targets = mix(tv_tensors.Video(clips), targets)
        return mixed.as_subclass(Tensor), targets

    return apply
