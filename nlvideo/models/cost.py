"""A model's size and arithmetic, counted as the literature does."""

from copy import deepcopy
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from nlvideo.clips import Clip
from nlvideo.models.classifier import Classifier
from nlvideo.nn.block import NonLocalBlock
from nlvideo.nn.insert import blocks_of


class Cost(NamedTuple):
    parameters: int
    multiply_adds: int  # for one training crop


@torch.no_grad()
def measure(model: Classifier, clip: Clip | None = None) -> Cost:
    """It runs on tensors without values, and raises if the clip does not fit the blocks."""
    clip = clip or model.spec.clip
    hollow: dict[int, object] = {id(b): torch.empty_like(b, device="meta") for b in model.buffers()}
    hollow |= {id(p): nn.Parameter(torch.empty_like(p, device="meta")) for p in model.parameters()}
    twin, in_blocks = deepcopy(model, hollow).eval(), 0

    def count(block: NonLocalBlock, x: Tensor) -> Tensor:
        nonlocal in_blocks
        in_blocks += block.multiply_adds(x)
        return x

    for block in blocks_of(twin).values():
        block.forward = partial(count, block)  # type: ignore[method-assign]
    with FlopCounterMode(display=False) as counter:
        twin(torch.empty(1, 3, clip.frames, clip.crop, clip.crop, device="meta"))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return Cost(parameters, counter.get_total_flops() // 2 + in_blocks)
