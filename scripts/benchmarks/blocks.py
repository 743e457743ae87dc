"""One block, forward and backward: its time at res3 and res4, and its memory on a long clip."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn

from scripts.benchmarks import twins
from scripts.benchmarks.timing import OURS, Setting, peak_bytes, race, require_same, show

_WITH_PEERS = "embedded_gaussian", "gaussian", "dot_product", "concatenation"
_STAGES = {"res3": (512, 8), "res4": (1024, 16)}  # channels, and the stride in pixels


def compare(setting: Setting) -> None:
    for f in _WITH_PEERS:
        for stage, (channels, stride) in _STAGES.items():
            # The peer's concatenation holds 5 GB a clip at res3, several times over.
            clips = 1 if f == "concatenation" else setting.clips
            frames = 2 if (f, stage) == ("concatenation", "res3") else 4
            shape = clips, channels, frames, setting.side // stride, setting.side // stride
            if contenders := _contenders(f, shape, setting):
                show(f"{f} block, {stage} {shape}", race(contenders, 3 * setting.rounds))


def compare_memory(setting: Setting) -> None:
    shape = 1, 512, 16, setting.side // 8, setting.side // 8
    for f in "embedded_gaussian", "gaussian", "dot_product":
        if contenders := _contenders(f, shape, setting):
            peaks = {name: peak_bytes(work, setting.device) for name, work in contenders.items()}
            show(f"{f} block, peak memory {shape}", peaks, "MiB")


def _contenders(f: str, shape: tuple[int, ...], setting: Setting) -> dict[str, Callable[[], None]]:
    """Empty if no installed peer has this function. Ours has its default options."""
    # Small inputs: a saturated softmax makes denormal numbers, which a CPU is slow on.
    x = torch.randn(shape, device=setting.device) * 0.15
    contenders = {}
    for name, pair in twins.blocks(shape[1], f).items():
        twin, peer = (block.to(setting.device) for block in pair)
        with torch.no_grad():
            require_same(f"{name}'s {f} block", twin(x) - x, peer(x) - x, 1e-2)
        default = type(twin)(shape[1], f).to(setting.device)
        default.load_state_dict(twin.state_dict())
        contenders[OURS] = _both_ways(default, x, torch.channels_last_3d, setting)
        for title, layout in twins.LAYOUTS.items():
            laid_out = deepcopy(peer)
            for layer in laid_out.modules():
                if isinstance(layer, nn.Conv3d):  # mmcv's concatenation has a 2D layer too
                    layer.to(memory_format=layout)
            contenders[f"{name}, {title}"] = _both_ways(laid_out, x, layout, setting)
    return contenders


def _both_ways(
    block: nn.Module, x: Tensor, layout: torch.memory_format, setting: Setting
) -> Callable[[], None]:
    with setting.autocast():
        dtype = (x.new_ones(1, 1) @ x.new_ones(1, 1)).dtype  # what a layer before it would give
    x = x.to(dtype, memory_format=layout, copy=True).requires_grad_()
    gradient = torch.randn_like(x)

    def run() -> None:
        with setting.autocast():
            y = block(x)
        torch.autograd.grad(y, [x, *block.parameters()], gradient)

    return run
