"""A moving average of the weights, which is then what is validated, tested and saved."""

from copy import deepcopy
from typing import Any

from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from nlvideo.models.classifier import Classifier


class WeightAverage:
    def __init__(self, model: Classifier, decay: float) -> None:
        shared: list[Tensor] = [p for p in model.parameters() if not p.requires_grad]
        shared += [counter for counter in model.buffers() if not counter.is_floating_point()]
        self.model, self._decay = deepcopy(model, {id(t): t for t in shared}), decay
        self._current = _changing(model)
        self._averaged = _changing(self.model)

    def update(self, updates: int) -> None:
        """After that many updates. The starting weights get no share, however short the run."""
        newest = (1 - self._decay) / (1 - self._decay**updates)
        averaged = list(self._averaged.values())
        current = list(self._current.values())
        get_ema_multi_avg_fn(1 - newest)(averaged, current, updates)

    def state_dict(self) -> dict[str, Any]:
        return dict(self._averaged)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensor in self._averaged.items():
            tensor.copy_(state[name])


def _changing(model: Classifier) -> dict[str, Tensor]:
    learning = {name: p.detach() for name, p in model.named_parameters() if p.requires_grad}
    statistics = ("running_mean", "running_var")
    return learning | {name: b for name, b in model.named_buffers() if name.endswith(statistics)}
