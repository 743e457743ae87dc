"""Count the operators of a training step. On a fast GPU, issuing them takes most of its time."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from torch.utils._python_dispatch import TorchDispatchMode

from nlvideo.nn import kernels, layers
from nlvideo.nn.pairwise import gaussian
from scripts.benchmarks import networks
from scripts.benchmarks.timing import OURS, Setting


class _Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(
        self, operator: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        self.count += 1
        return operator(*arguments, **keywords or {})


@patch.multiple(layers, LOWERED_ON=set(), FOLDED_ON=set())
@patch.object(gaussian, "attention", kernels._fused)
@patch.object(kernels, "CONVOLUTIONS_ARE_FASTER", False)
def count_operators(setting: Setting) -> dict[str, int]:
    """Views count too. On a CPU, the layers are made to take the form that they have on a GPU."""
    steps = {
        OURS: networks.ours("i3d_r50", "training step", setting),
        "pytorchvideo": networks.theirs("i3d_r50", "training step", setting, "channels-last"),
    }
    counts = {}
    for name, step in steps.items():
        step()  # the first one also creates the optimiser's state
        with _Counter() as counter:
            step()
        counts[name] = counter.count
    return counts
