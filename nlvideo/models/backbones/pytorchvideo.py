"""X3D and R(2+1)D from pytorchvideo, under our heads. No other module imports that library."""

import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import torch
from torch import Tensor, nn

from nlvideo.errors import require_choice
from nlvideo.models.backbone import Backbone
from nlvideo.models.classifier import Classifier, Grid
from nlvideo.models.spec import ModelSpec
from nlvideo.models.tensors import Tensors

_DEPTHS = {"x3d_s": (3, 5, 11, 7), "r2plus1d_r50": (3, 4, 6, 3)}
_HEAD = {
    "blocks.5.proj.": "head.",
    "blocks.5.pool.pre_conv.": "blocks.5.0.",
    "blocks.5.pool.pre_norm.": "blocks.5.1.",
    "blocks.5.pool.post_conv.": "neck.0.",
}


def pytorchvideo_hub() -> ModuleType:
    # fvcore calls torch.jit.script when it is imported, and torch 2.16 no longer has that.
    names = vars(torch.jit)
    original = names.get("script")
    names["script"] = lambda function: function
    try:
        with warnings.catch_warnings(action="ignore"):
            from pytorchvideo.models import hub
    finally:
        del names["script"]
        if original:
            names["script"] = original
    return hub


@dataclass(frozen=True, kw_only=True)
class PyTorchVideo(Backbone, family="pytorchvideo"):
    def __post_init__(self) -> None:
        require_choice("model", self.name, _DEPTHS)

    @classmethod
    def names(cls) -> list[str]:
        return list(_DEPTHS)

    @classmethod
    def find(cls, name: str) -> Self | None:
        return cls(name=name) if name in _DEPTHS else None

    @property
    def layers(self) -> list[str]:
        stages = enumerate(_DEPTHS[self.name], start=1)
        residuals = [f"blocks.{s}.res_blocks.{i}" for s, depth in stages for i in range(depth)]
        return ["blocks.0", *residuals, *(["blocks.5"] if self.name == "x3d_s" else [])]

    @property
    def stages(self) -> dict[str, str]:
        stages = enumerate(_DEPTHS[self.name], start=1)
        ends = {f"res{s + 1}": f"blocks.{s}.res_blocks.{depth - 1}" for s, depth in stages}
        return {"stem": "blocks.0", **ends}

    def placements(self) -> dict[str, list[str]]:
        stages = enumerate(_DEPTHS[self.name], start=1)
        named = {f"res{s + 1}": [f"blocks.{s}.res_blocks.{depth - 2}"] for s, depth in stages}
        return named | {"one": named["res4"], "last": self.layers[-1:]}

    def accepts_site(self, site: str) -> bool:
        return site.startswith("blocks.")  # any module will do, and building checks that it exists

    def groups_frames_at(self, site: str) -> bool:
        return site.startswith("blocks.2")  # res3, as in the ResNets

    def defaults(self) -> dict[str, Any]:
        return {"init": "kinetics", "nl.at": "one"}

    def kinetics_checkpoint(self, *, with_blocks: bool) -> str:
        return f"pytorchvideo-{self.name.partition('_')[0]}"

    def build(self, spec: ModelSpec) -> Classifier:
        return _Network(spec).to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def adopt(self, tensors: Tensors, source: Path) -> Tensors:
        heads = re.compile("|".join(map(re.escape, _HEAD)))
        ours = {heads.sub(lambda found: _HEAD[found[0]], key): t for key, t in tensors.items()}
        return {key: t.flatten(1) if key == "neck.0.weight" else t for key, t in ours.items()}


class _Widening(nn.ModuleList):
    """X3D's last convolution, norm and activation. A block after them is no part of them."""

    def forward(self, x: Tensor) -> Tensor:
        return self[2](self[1](self[0](x)))


class _Network(Classifier):
    """It keeps pytorchvideo's module names. That library's head pools only one size of map."""

    def __init__(self, spec: ModelSpec) -> None:
        *stages, head = getattr(pytorchvideo_hub(), spec.name)().blocks
        super().__init__(spec, head.proj.in_features)
        if hasattr(pool := head.pool, "pre_conv"):  # X3D widens before its pool, and after it
            stages.append(_Widening([pool.pre_conv, pool.pre_norm, pool.pre_act]))
            widen = nn.Linear(pool.post_conv.in_channels, pool.post_conv.out_channels, bias=False)
            self.neck = nn.Sequential(widen, nn.ReLU())
        self.blocks = nn.ModuleList(stages)

    def folds_norms(self, module: nn.Module) -> bool:
        return True

    def window(self) -> int:
        return -(-self.spec.clip.crop // 32)

    def grid(self, site: str, clip: Sequence[int], cells: Sequence[int]) -> Grid:
        """Every layer is padded, and either halves an axis or leaves it."""
        ratios = (size / count for size, count in zip(clip, cells, strict=True))
        return [0.0] * 3, [2.0 ** round(math.log2(ratio)) for ratio in ratios]
