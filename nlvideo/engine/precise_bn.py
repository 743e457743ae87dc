"""Replace the norms' running averages by the statistics of many batches under fixed weights."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from nlvideo.engine.world import World
from nlvideo.models.classifier import Classifier
from nlvideo.models.norms import norms_of


class PreciseStatistics:
    """Works on a copy, so that a run that stops midway has not changed its model."""

    def __init__(self, model: Classifier) -> None:
        self._model, self._copy = model, deepcopy(model)
        self._names = {norm: name for name, norm in norms_of(self._copy).items() if norm.training}
        self._sums: dict[str, Tensor] = {}  # (3, C): the count, the sum and the sum of squares
        for norm in self._names:
            norm.register_forward_pre_hook(self._record)

    @torch.no_grad()
    def observe(self, clips: Tensor) -> None:
        self._copy.features(clips)

    def apply(self, world: World) -> None:
        ranks = world.gather({name: sums.cpu() for name, sums in self._sums.items()})
        for name in self._sums:
            count, total, squares = torch.stack([sums[name] for sums in ranks]).sum(0)
            norm, mean = self._model.get_submodule(name), total / count
            norm.get_buffer("running_mean").copy_(mean)
            norm.get_buffer("running_var").copy_((squares / count - mean**2).clamp(min=0))

    def _record(self, norm: nn.Module, inputs: tuple[Tensor]) -> None:
        (x,), name = inputs, self._names[norm]  # type: ignore[index]
        variance, mean = (v.double() for v in torch.var_mean(x.float(), (0, 2, 3, 4), correction=0))
        moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2])
        self._sums[name] = self._sums.get(name, 0) + moments * (x.numel() // len(mean))
