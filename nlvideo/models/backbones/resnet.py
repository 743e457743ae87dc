"""C2D, I3D and Slow: one ResNet, shaped by a row of data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from nlvideo.errors import UserError, require_choice
from nlvideo.models.backbone import Backbone
from nlvideo.models.blank import blank_weights
from nlvideo.models.classifier import Classifier, Grid
from nlvideo.models.downloads import HubRepository
from nlvideo.models.foreign.files import read_checkpoint
from nlvideo.models.foreign.names import TORCHVISION, rename
from nlvideo.models.spec import ModelSpec
from nlvideo.models.tensors import Tensors, load_backbone
from nlvideo.nn.layers import BatchNorm, Conv, MaxPool, Norm, Triple

Pooling = tuple[Triple, Triple, Triple]  # kernel, stride, padding; each T x H x W
STAGES = ("res2", "res3", "res4", "res5")


@dataclass(frozen=True)
class StemShape:
    stride: int  # of the first convolution, in time
    pool1: Pooling
    pool2: Pooling | None = ((2, 1, 1), (2, 1, 1), (0, 0, 0))  # after res2


STEMS = {
    "slowfast": StemShape(1, ((1, 3, 3), (1, 2, 2), (0, 1, 1))),
    "slow": StemShape(1, ((1, 3, 3), (1, 2, 2), (0, 1, 1)), None),
    "paper": StemShape(2, ((3, 3, 3), (2, 2, 2), (1, 1, 1)), ((3, 1, 1), (2, 1, 1), (1, 0, 0))),
    "caffe2_32x2": StemShape(2, ((2, 3, 3), (2, 2, 2), (0, 0, 0))),
    "caffe2_8x8": StemShape(1, ((1, 3, 3), (1, 2, 2), (0, 0, 0))),
    "mmaction2": StemShape(2, ((1, 3, 3), (2, 2, 2), (0, 1, 1))),
}
_DEPTHS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
# Blocks in res3 and in res4, by the depth of res4.
_SPREAD: dict[int, dict[str, tuple[Sequence[int], Sequence[int]]]] = {
    6: {"five": ((1, 3), (1, 3, 5)), "ten": (range(4), range(6))},
    23: {"five": ((1, 3), (6, 13, 20)), "ten": (range(4), (3, 6, 10, 13, 17, 20))},
}
_KINETICS = {
    "c2d_r50": "pytorchvideo-c2d",
    "i3d_r50": "pytorchvideo-i3d",
    "slow_r50": "pytorchvideo-slow",
}


@dataclass(frozen=True, kw_only=True)
class ResNet(Backbone, family="resnet"):
    depths: tuple[int, ...]  # residual blocks in res2 to res5
    bottleneck: bool = True
    width: int = 64
    stem: str = "slowfast"
    stem_kernel: int = 1  # in time; 1 is a 2D convolution
    kernels: tuple[tuple[int, ...], ...] = ((1,),) * 4  # in time, cycled within a stage
    inflated: Literal["a", "b"] = "a"  # which convolution of a block takes that kernel

    def __post_init__(self) -> None:
        require_choice("stem", self.stem, STEMS)

    @classmethod
    def names(cls) -> list[str]:
        return list(RESNETS)

    @classmethod
    def find(cls, name: str) -> "ResNet | None":
        return RESNETS.get(name)

    def kernel(self, stage: int, block: int) -> int:
        return self.kernels[stage][block % len(self.kernels[stage])]

    @property
    def layers(self) -> list[str]:
        stages = zip(STAGES, self.depths, strict=True)
        res2, *later = ([f"{stage}.{i}" for i in range(depth)] for stage, depth in stages)
        return ["stem", *res2, "pool2", *(name for stage in later for name in stage)]

    @property
    def stages(self) -> dict[str, str]:
        ends = {stage: f"{stage}.{n - 1}" for stage, n in zip(STAGES, self.depths, strict=True)}
        return {"stem": "stem", **ends}

    def placements(self) -> dict[str, list[str]]:
        """As in the paper, a stage's block comes just before its last residual block."""
        stages = zip(STAGES, self.depths, strict=True)
        named = {stage: [f"{stage}.{max(depth - 2, 0)}"] for stage, depth in stages}
        named |= {"one": named["res4"], "last": self.layers[-1:]}
        for name, (res3, res4) in _SPREAD.get(self.depths[2], {}).items():
            named[name] = [f"res3.{i}" for i in res3] + [f"res4.{i}" for i in res4]
        return named

    def groups_frames_at(self, site: str) -> bool:
        return site.startswith("res3")  # as in the authors' code

    def defaults(self) -> dict[str, Any]:
        return {"init": "imagenet", "nl.at": "five" if self.depths[2] in _SPREAD else "one"}

    @property
    def stem_name(self) -> str:
        return self.stem

    def with_stem(self, stem: str) -> Self:
        return replace(self, stem=stem)

    def build(self, spec: ModelSpec) -> Classifier:
        return _Network(spec, self).to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def kinetics_checkpoint(self, *, with_blocks: bool) -> str | None:
        return (
            "slowfast-i3d-nl"
            if with_blocks and self.name == "i3d_r50"
            else _KINETICS.get(self.name)
        )

    @property
    def own_starts(self) -> tuple[str, ...]:
        has_2d_twin = self.width == 64 and self.depths in _DEPTHS.values()
        return ("imagenet", "pretrained") if has_2d_twin else ()

    def download(self) -> Path:
        if not self.own_starts:
            return super().download()
        depth = next(depth for depth, row in _DEPTHS.items() if row == self.depths)
        repository = HubRepository(
            f"timm/resnet{depth}.tv_in1k", f"imagenet-r{depth}", "BSD-3-Clause"
        )
        return repository.weights("model.safetensors")

    def pretrained(self, spec: ModelSpec) -> Classifier:
        path = self.download()
        with blank_weights():
            model = self.build(spec)
        load_backbone(model, self.adopt(read_checkpoint(path).tensors, path), path)
        return model

    def adopt(self, tensors: Tensors, source: Path) -> Tensors:
        if "conv1.weight" not in tensors:
            raise UserError(
                f"init={source} is neither nlvideo's weights nor a 2D ResNet from torchvision or "
                "timm. Convert it with `nlvideo import`."
            )
        return rename(tensors, TORCHVISION, source)


def _rows() -> list[ResNet]:
    rows = []
    for depth, depths in _DEPTHS.items():
        c2d = ResNet(name=f"c2d_r{depth}", depths=depths, bottleneck=depth > 18)
        i3d = replace(
            c2d, name=f"i3d_r{depth}", stem_kernel=5, kernels=((3,), (3, 1), (3, 1), (1, 3))
        )
        slow = replace(c2d, name=f"slow_r{depth}", stem="slow", kernels=((1,), (1,), (3,), (3,)))
        rows += [c2d, i3d, slow]
        if c2d.bottleneck:
            rows.append(replace(i3d, name=f"i3d3x3_r{depth}", inflated="b"))
    return [*rows, replace(rows[0], name="c2d_tiny", width=8)]  # the demo's


RESNETS = {row.name: row for row in _rows()}


class ConvNorm(nn.Module):
    """A convolution of kernel t x k x k, and its norm."""

    def __init__(
        self, inputs: int, outputs: int, t: int, k: int, stride: int = 1, *, zero: bool = False
    ) -> None:
        super().__init__()
        self.outputs = outputs
        self.conv = Conv(inputs, outputs, (t, k, k), (1, stride, stride))
        self.norm = Norm(outputs, zero=zero)

    def forward(self, x: Tensor) -> Tensor:
        # A frozen norm only scales and shifts, which the convolution can do at no cost.
        if isinstance(self.norm, BatchNorm) and not self.norm.training:
            return self.conv(x, self.norm)
        return self.norm(self.conv(x))


class Stem(ConvNorm):
    def __init__(self, row: ResNet) -> None:
        super().__init__(3, row.width, row.stem_kernel, 7)
        shape = STEMS[row.stem]
        self.conv.stride = (shape.stride, 2, 2)
        self.pool = MaxPool(*shape.pool1)
        self.per_frame = row.stem_kernel == shape.stride == 1 and self.pool.per_frame

    def forward(self, x: Tensor) -> Tensor:
        # ReLU and the maximum commute, and the pooled map is a quarter of the size.
        return self.pool(super().forward(x)).relu()


class Residual(nn.Module):
    def __init__(self, row: ResNet, inputs: int, inner: int, t: int, stride: int) -> None:
        super().__init__()
        self.outputs = outputs = inner * (4 if row.bottleneck else 1)
        self.per_frame = t == 1
        if row.bottleneck:
            t_a, t_b = (t, 1) if row.inflated == "a" else (1, t)
            self.a = ConvNorm(inputs, inner, t_a, 1)
            self.b = ConvNorm(inner, inner, t_b, 3, stride)
        else:
            self.a = ConvNorm(inputs, inner, t, 3, stride)
            self.b = ConvNorm(inner, outputs, 1, 3, zero=True)
        self.c = ConvNorm(inner, outputs, 1, 1, zero=True) if row.bottleneck else None
        same = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if same else ConvNorm(inputs, outputs, 1, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.b(self.a(x).relu_())
        if self.c is not None:
            y = self.c(y.relu_())
        return y.add_(self.shortcut(x)).relu_()


class _Network(Classifier):
    def __init__(self, spec: ModelSpec, row: ResNet) -> None:
        super().__init__(spec, width=row.width * (32 if row.bottleneck else 8))
        self._shape = STEMS[row.stem]
        self.stem = Stem(row)
        self.pool2 = MaxPool(*self._shape.pool2 or ((1, 1, 1), (1, 1, 1), (0, 0, 0)))
        channels = row.width
        for stage, (name, depth) in enumerate(zip(STAGES, row.depths, strict=True)):
            residuals = nn.ModuleList()
            for i in range(depth):
                stride = 2 if stage and not i else 1
                residual = Residual(row, channels, row.width << stage, row.kernel(stage, i), stride)
                residuals.append(residual)
                channels = residual.outputs
            self.add_module(name, residuals)

    def folds_norms(self, module: nn.Module) -> bool:
        return True

    def window(self) -> int:
        _, _, padding = self._shape.pool1
        pooled = (-(-self.spec.clip.crop // 2) + 2 * padding[1] - 3) // 2 + 1
        return -(-pooled // 8)

    def grid(self, site: str, clip: Sequence[int], cells: Sequence[int]) -> Grid:
        name = site.partition(".")[0]
        halvings = STAGES.index(name) if name in STAGES else 0
        pools = self._shape.pool1, self._shape.pool2 if halvings or name == "pool2" else None
        origin = [0.0] * 3
        step = [float(stride) for stride in self.stem.conv.stride]
        for pool in filter(None, pools):
            for axis, (kernel, stride, padding) in enumerate(zip(*pool, strict=True)):
                origin[axis] += step[axis] * ((kernel - 1) / 2 - padding)
                step[axis] *= stride
        return origin, [step[0], step[1] * 2**halvings, step[2] * 2**halvings]
