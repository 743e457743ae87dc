"""Backbones from pytorchvideo, under our heads. No other module imports it."""

import warnings
from collections.abc import Iterable
from types import ModuleType
from unittest.mock import patch

import torch
from torch import nn

from nlvideo.models.classifier import Classifier
from nlvideo.models.spec import ModelSpec
from nlvideo.nn.block import NonLocalBlock
from nlvideo.nn.insert import attach, site_outputs


def pytorchvideo_hub() -> ModuleType:
    # fvcore calls torch.jit.script when imported, and torch 2.16 no longer has it.
    with patch.object(torch.jit, "script", lambda f: f, create=True), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from pytorchvideo.models import hub
    return hub


class HubNetwork(Classifier):
    """Keeps pytorchvideo's module names. Its own head pools a fixed size and ends in a softmax."""

    def __init__(self, spec: ModelSpec) -> None:
        *stages, head = getattr(pytorchvideo_hub(), spec.name)().blocks
        super().__init__(spec, head.proj.in_features)
        if pool := head.pool if hasattr(head.pool, "pre_conv") else None:  # X3D widens twice
            stages.append(nn.Sequential(pool.pre_conv, pool.pre_norm, pool.pre_act))
            widen = nn.Linear(pool.post_conv.in_channels, pool.post_conv.out_channels, bias=False)
            self.neck = nn.Sequential(widen, nn.ReLU())
        self.blocks = nn.ModuleList(stages)
        if spec.blocks:
            outputs = site_outputs(self, list(spec.blocks), torch.zeros(1, 3, 4, 32, 32))
            for site, options in spec.blocks.items():
                block = NonLocalBlock(outputs[site].shape[1], **vars(options))
                attach(self.get_submodule(site), block)

    def layers(self) -> Iterable[nn.Module]:
        return self.blocks
