"""Replace the norms' running averages by the statistics of many batches under fixed weights."""

from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn

from nlvideo.devices.world import World
from nlvideo.models.classifier import Classifier
from nlvideo.models.inference import norms_of


class PreciseStatistics:
    """Works on a copy, so that a run that stops midway has not changed its model."""

    def __init__(self, model: Classifier) -> None:
        self._model = model
        self._copy = deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
        self._sums: dict[str, Tensor] = {}  # (3, C): the count, the sum and the sum of squares
        for name, norm in norms_of(self._copy).items():
            if norm.training:
                norm.register_forward_pre_hook(partial(_record, self._sums, name))

    @torch.no_grad()
    def observe(self, clips: Tensor, turn: int = 0) -> None:
        self._copy(clips, turn)

    def apply(self, world: World) -> None:
        ranks = world.gather({name: sums.cpu() for name, sums in self._sums.items()})
        for name in self._sums:
            count, total, squares = torch.stack([sums[name] for sums in ranks]).sum(0)
            norm, mean = self._model.get_submodule(name), total / count
            norm.get_buffer("running_mean").copy_(mean)
            norm.get_buffer("running_var").copy_((squares / count - mean**2).clamp(min=0))


def _record(sums: dict[str, Tensor], name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    (x,) = inputs
    all_but_channels = [0, *range(2, x.ndim)]
    variance, mean = torch.var_mean(x.float(), all_but_channels, correction=0)
    variance, mean = variance.double(), mean.double()
    moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2])
    sums[name] = sums.get(name, 0) + moments * (x.numel() // len(mean))
