"""Race the ways in which a training step could run, so that one visit to a device settles them."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor, nn

from nlvideo.devices.precision import DTYPES
from nlvideo.models.classifier import Classifier
from nlvideo.nn import layers
from scripts.benchmarks import networks
from scripts.benchmarks.timing import OURS, Setting, race, show

_MODEL, _WORK = "i3d_r50", "training step"
_IN_A_ROW = (
    5  # steps between two waits for a GPU, so that Python can run ahead, as it does in a run
)
_PEER = "pytorchvideo"


def compare_layers(setting: Setting) -> None:
    """`nlvideo.nn.layers` lists the devices on which each shortcut is taken."""
    step, kind = networks.ours(_MODEL, _WORK, setting), setting.device.type
    contenders = {OURS: step, _PEER: networks.theirs(_MODEL, _WORK, setting, "channels-last")}
    for name in "LOWERED_ON", "COLUMNS_ON", "FOLDED_ON":
        other_way = getattr(layers, name) ^ {kind}
        title = f"{OURS}, {kind} {'in' if kind in other_way else 'not in'} {name}"
        contenders[title] = patch.object(layers, name, other_way)(step)
    _race("layers", contenders, setting)


def compare_compiled(setting: Setting) -> None:
    contenders = {
        OURS: networks.ours(_MODEL, _WORK, setting, compile=True),
        f"{OURS}, eager": networks.ours(_MODEL, _WORK, setting),
        f"{_PEER}, eager": networks.theirs(_MODEL, _WORK, setting, "channels-last"),
    }
    _race("ours compiled", contenders, setting)
    contenders[_PEER] = networks.theirs(_MODEL, _WORK, setting, "channels-last", compile=True)
    _race("both compiled", contenders, setting)


def compare_graphs(setting: Setting) -> None:
    """A CUDA graph replays the network's kernels without Python."""
    contenders = {
        OURS: networks.ours(_MODEL, _WORK, setting),
        _PEER: networks.theirs(_MODEL, _WORK, setting, "channels-last"),
        f"{OURS}, eager in a graph": _graphed(setting, compile=False),
    }
    _race("CUDA graphs", contenders, setting)
    contenders[f"{OURS}, compiled in a graph"] = _graphed(setting, compile=True)
    _race("CUDA graphs", contenders, setting)


class _Features(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, clips: Tensor) -> Tensor:
        return Classifier.features(self.model, clips)


def _graphed(setting: Setting, *, compile: bool) -> Callable[[], object]:
    model, _, clips = networks.networks(_MODEL, setting)
    learner = networks.learner_of(deepcopy(model), setting)
    features = _Features(learner.model)
    features.forward = torch.compile(features.forward, dynamic=False, disable=not compile)
    with torch.autocast("cuda", DTYPES[setting.precision], cache_enabled=False):
        graph = torch.cuda.make_graphed_callables(features, (clips,), allow_unused_input=True)
    learner.model.features = lambda clips, _: graph(clips)
    return partial(learner.step, [networks.random_batch(setting)], 0, 1)


def _race(title: str, steps: dict[str, Callable[[], object]], setting: Setting) -> None:
    count = _IN_A_ROW if setting.device.type == "cuda" else 1

    def several(step: Callable[[], object]) -> None:
        for _ in range(count):
            step()

    times = race({name: partial(several, step) for name, step in steps.items()}, setting.rounds)
    show(f"{_MODEL} {_WORK}, {title}", {name: time / count for name, time in times.items()})
