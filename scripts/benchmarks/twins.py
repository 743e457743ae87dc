"""Our networks and blocks, each with a peer that holds the same weights."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import nn

from nlvideo import NonLocalBlock, create_model
from nlvideo.clips import Clip
from nlvideo.models.backbones.pytorchvideo import pytorchvideo_hub
from nlvideo.models.classifier import Classifier
from nlvideo.models.foreign.names import pytorchvideo_rules, rename
from nlvideo.nn.insert import blocks_of

LAYOUTS = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last_3d}


def networks(name: str, side: int) -> tuple[Classifier, nn.Module]:
    """With five blocks. pytorchvideo's network with its `NonLocal` block is SlowFast's."""
    ours, theirs = create_model(name, nl_at="five"), getattr(pytorchvideo_hub(), name)()
    ours.spec = replace(ours.spec, head="global", clip=Clip(crop=side))
    theirs.blocks[-1].pool = nn.AdaptiveAvgPool3d(1)  # its own fits one size of input
    for norm in theirs.modules():
        if isinstance(norm, nn.BatchNorm3d):
            nn.init.uniform_(norm.weight, 0.4, 0.8)
    weights = rename(theirs.state_dict(), pytorchvideo_rules(pooled=True), Path(name))
    ours.load_state_dict(weights, strict=False)
    for site, block in blocks_of(ours).items():
        stage, number = map(int, site.removeprefix("res").split("."))
        residuals = theirs.blocks[stage].res_blocks
        residuals[number] = nn.Sequential(residuals[number], _pytorchvideo(_awake(block)))
    return ours, theirs


def blocks(channels: int, f: str) -> dict[str, tuple[NonLocalBlock, nn.Module]]:
    """By peer. Each has its own twin, since mmcv pools the keys later than pytorchvideo does."""
    pairs = {}
    if f in ("embedded_gaussian", "dot_product"):
        ours = _awake(NonLocalBlock(channels, f))
        pairs["pytorchvideo"] = ours, _pytorchvideo(ours)
    if find_spec("mmcv"):
        ours = _awake(NonLocalBlock(channels, f, pool="after"))
        pairs["mmcv"] = ours, _mmcv(ours)
    return pairs


def _awake(block: NonLocalBlock) -> NonLocalBlock:
    nn.init.constant_(block.norm.weight, 0.5)  # at zero, any two blocks would agree
    return block


def _pytorchvideo(block: NonLocalBlock) -> nn.Module:
    pytorchvideo_hub()
    from pytorchvideo.layers.nonlocal_net import create_nonlocal

    peer = create_nonlocal(
        dim_in=block.channels,
        dim_inner=block.channels // 2,
        pool_size=(1, 2, 2),
        instantiation="dot_product" if block.options.f == "dot_product" else "softmax",
    )
    for name in "theta", "phi", "g", "out":
        _copy(getattr(block, name), getattr(peer, f"conv_{name}"))
    _copy(block.norm, peer.norm)
    return peer


def _mmcv(block: NonLocalBlock) -> nn.Module:
    from mmcv.cnn import NonLocal3d

    peer = NonLocal3d(
        block.channels, sub_sample=True, mode=block.options.f, norm_cfg={"type": "BN3d"}
    )
    _copy(block.g, peer.g[0].conv)
    _copy(block.out, peer.conv_out.conv)
    _copy(block.norm, peer.conv_out.bn)
    if block.pairwise.embeds:
        _copy(block.theta, peer.theta.conv)
        _copy(block.phi, peer.phi[0].conv)
    if block.options.f == "concatenation":
        peer.concat_project.conv.weight.data.view(-1).copy_(block.pairwise.w.data)
        # It divides its ReLU's output in place, which breaks its own backward pass.
        peer.concat_project.register_forward_hook(lambda _, __, weights: weights.clone())
    return peer


def _copy(ours: nn.Module, theirs: nn.Module) -> None:
    for name, tensor in theirs.state_dict().items():
        tensor.copy_(ours.state_dict()[name].view_as(tensor))
