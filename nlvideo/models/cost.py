"""A model's size and arithmetic, counted as the literature does."""

import torch
from torch import Tensor, nn

from nlvideo.models.build import build
from nlvideo.models.spec import ModelSpec
from nlvideo.nn.block import NonLocalBlock


@torch.no_grad()
def measure(spec: ModelSpec) -> tuple[int, int]:
    """Parameters, and multiply-adds for one training crop. It raises if the clip does not fit.

    Blocks count as their plain matrix products, though the forms that run need fewer.
    """
    with torch.device("meta"):
        model = build(spec).eval()
        clip = torch.empty(1, 3, spec.clip.frames, spec.clip.crop, spec.clip.crop)
    total = sum(p.numel() for p in (model.head.weight, *model.neck.parameters()))

    def count(module: nn.Module, _: object, output: Tensor) -> None:
        nonlocal total
        positions = output[0, 0].numel()
        if isinstance(module, nn.Conv3d):
            total += positions * module.weight.numel()
        elif isinstance(module, NonLocalBlock):
            n, m = module.sizes(output.shape)
            c, d = module.channels, module.g.out_features
            keys = positions if module.options.pool == "after" else positions * m // n
            embedded = module.theta is not None
            total += (positions + keys) * c * d * (2 if embedded else 1)
            total += positions * m * (d + (2 * d if module.w is not None else d if embedded else c))

    for module in model.modules():
        if isinstance(module, nn.Conv3d | NonLocalBlock):
            module.register_forward_hook(count)
    model(clip)
    return sum(parameter.numel() for parameter in model.parameters()), total
