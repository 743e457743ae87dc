"""One update of the weights, with no wait for the device."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from nlvideo.data.training_clips import Batch
from nlvideo.devices.memory import upload
from nlvideo.devices.precision import DTYPES, autocast, resolve_precision
from nlvideo.devices.tuning import seeded
from nlvideo.devices.world import World
from nlvideo.errors import UserError
from nlvideo.models.classifier import Classifier
from nlvideo.models.inference import norms_of
from nlvideo.nn.layers import Norm
from nlvideo.scoring.frozen import FrozenLayers, frozen_turns
from nlvideo.training.average import WeightAverage
from nlvideo.training.compiling import Network
from nlvideo.training.config import Training
from nlvideo.training.freezing import freeze
from nlvideo.training.inputs import Inputs
from nlvideo.training.optimizer import build_optimizer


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
        self.config, self.world, self._seed = config, world, seed
        self.precision = resolve_precision(config.precision, world.device, model)
        self.dtype = DTYPES[self.precision]
        self.model = model.to(world.device).train()
        model.recompute, model.dropout.p = config.checkpointing, config.dropout
        if config.bn == "sync" and world.is_group:
            model.synchronise_norms()
        freeze(model, config, pretrained=pretrained, new_blocks=new_blocks)
        turns = frozen_turns(model) if config.views else 0
        self.frozen = FrozenLayers(model, turns, world.device, self.dtype) if turns else None
        self.inputs = Inputs(model, config, world.device, self.frozen)
        self.optimizer = build_optimizer(model, config)
        self.scaler = torch.amp.GradScaler(world.device.type, enabled=self.dtype == torch.float16)
        self.average = WeightAverage(model, config.ema) if config.ema else None
        self.network = Network(model, turns)
        self._parallel = None
        if world.is_group:
            self._parallel = DistributedDataParallel(self.network, gradient_as_bucket_view=True)
        self._statistics = _RunningStatistics(model)
        self.learning = [p for p in model.parameters() if p.requires_grad]

    @property
    def scored_model(self) -> Classifier:
        """What is validated, tested and saved."""
        return self.average.model if self.average else self.model

    def step(self, batches: Sequence[Batch], step: int, steps: int) -> Tensor:
        """Learn from this rank's batches, one for each pass.

        It gives their summed loss, their hits, and 1 if the update was skipped, all on the device.
        """
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * self.config.lr_factor(step, steps)
        totals = []
        first = self.world.rank * self.config.most_passes(self.world.size)
        for number, batch in enumerate(batches):
            # Dropout and mixing follow from the step, so there is no random state to save.
            seed = int(
                np.random.SeedSequence([self._seed, step, first + number]).generate_state(1)[0]
            )
            is_last = number == len(batches) - 1
            with self._parallel.no_sync() if self._parallel and not is_last else nullcontext():
                totals.append(self._accumulate(batch, seed))
        skipped = self._update()
        if self.average:
            self.average.update(step + 1)
        return torch.cat([torch.stack(totals).sum(0), skipped[None]])

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "average": self.average.state_dict() if self.average else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:  # it is empty unless the run was in fp16
            self.scaler.load_state_dict(state["scaler"])
        if self.average:
            self.average.load_state_dict(state["average"])

    def _accumulate(self, batch: Batch, seed: int) -> Tensor:
        (labels,) = upload([batch.targets], self.world.device)
        clips = self.inputs.clips(batch)
        if not self.network.has_met(clips):
            self.network.choose(clips, lambda: self._trial(clips, labels), self.dtype)
        before = self._statistics.read()
        with seeded(seed, self.world.device):
            logits, loss = self._loss(
                self._parallel or self.network, *self.inputs.mixed(clips, labels)
            )
            after = self._statistics.read()
            # DDP averages gradients over the ranks.
            self.scaler.scale(loss * (self.world.size / self.config.batch_size)).backward()
        # This undoes an overflow, and the second update that recomputed activations make.
        self._statistics.write(torch.where(after.isfinite().all(), after, before))
        self._statistics.count_batch()
        return torch.stack([loss.detach(), labels.gather(1, logits.argmax(1, keepdim=True)).sum()])

    def _loss(self, network: nn.Module, clips: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the loss summed over the clips."""
        with autocast(self.world.device, self.dtype):
            logits = network(clips).float()
        smoothing = self.config.label_smoothing
        if not self.model.spec.multi_label:
            return logits, F.cross_entropy(
                logits, targets, reduction="sum", label_smoothing=smoothing
            )
        smoothed = targets * (1 - smoothing) + smoothing / 2
        return logits, F.binary_cross_entropy_with_logits(logits, smoothed, reduction="sum")

    def _trial(self, clips: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        before = [buffer.clone() for buffer in self.model.buffers()]
        try:
            with seeded(0, self.world.device):
                _, loss = self._loss(self.network, clips, targets)
                gradients = torch.autograd.grad(loss, self.learning, materialize_grads=True)
            return loss.detach(), list(gradients)
        finally:
            for buffer, values in zip(self.model.buffers(), before, strict=True):
                buffer.copy_(values)

    def _update(self) -> Tensor:
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.get_total_norm([p.grad for p in self.learning if p.grad is not None])
        if self.config.clip_grad:
            nn.utils.clip_grads_with_norm_(self.learning, self.config.clip_grad, norm)
        skipped = (~norm.isfinite()).float()
        if not self.scaler.is_enabled():
            # The flag by which a loss scaler tells a fused optimiser to skip its update.
            self.optimizer.found_inf = skipped  # type: ignore[attr-defined]
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return skipped


class _RunningStatistics:
    """The running means and variances of the norms that train, as one vector."""

    def __init__(self, model: Classifier) -> None:
        norms = [norm for norm in norms_of(model).values() if norm.training]
        self._buffers = [b for norm in norms for b in norm.buffers() if b.is_floating_point()]
        self._buffers = self._buffers or [model.mean.new_zeros(1)]
        self._sizes = [len(buffer) for buffer in self._buffers]
        self._counters = [n.get_buffer("num_batches_tracked") for n in norms if type(n) is Norm]

    def count_batch(self) -> None:
        """Our norms leave this to us, since one kernel can serve them all."""
        if self._counters:
            torch._foreach_add_(self._counters, 1)

    def read(self) -> Tensor:
        return torch.cat(self._buffers)

    def write(self, values: Tensor) -> None:
        torch.split_with_sizes_copy(values, self._sizes, out=self._buffers)


def require_supported(config: Training, world: World) -> None:
    if world.size > config.batch_size:
        raise UserError(
            f"{world.size} devices cannot share train.batch_size={config.batch_size}. "
            f"Use at most {config.batch_size} devices, or a larger batch."
        )
    if config.bn == "sync" and world.size > 1:
        if world.device.type != "cuda":
            raise UserError("train.bn=sync needs GPUs, and there are none. Use train or frozen.")
        if len({len(config.passes(rank, world.size)) for rank in range(world.size)}) > 1:
            raise UserError(
                f"train.bn=sync needs as many passes on each of the {world.size} GPUs. Make "
                f"train.batch_size={config.batch_size} a multiple of that, or raise "
                "train.micro_batch."
            )
