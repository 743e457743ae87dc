"""C2D, I3D and Slow: one ResNet, shaped by a row of `architectures`."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from nlvideo.models.architectures import STAGES, STEMS, Architecture
from nlvideo.models.classifier import Classifier
from nlvideo.models.spec import ModelSpec
from nlvideo.nn.block import NonLocalBlock
from nlvideo.nn.insert import attach
from nlvideo.nn.layers import BatchNorm, Conv, MaxPool, Norm


class Unit(nn.Module):
    """A convolution of kernel t x k x k, and its norm."""

    def __init__(
        self, inputs: int, outputs: int, t: int, k: int, stride: int = 1, *, zero: bool = False
    ) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, (t, k, k), (1, stride, stride))
        self.norm = Norm(outputs, zero=zero)

    def forward(self, x: Tensor) -> Tensor:
        learning = torch.is_grad_enabled() and (x.requires_grad or self.conv.weight.requires_grad)
        if isinstance(self.norm, BatchNorm) and not self.norm.training and not learning:
            return self.conv(x, self.norm)
        return self.norm(self.conv(x))


class Residual(nn.Module):
    def __init__(self, row: Architecture, inputs: int, inner: int, t: int, stride: int) -> None:
        super().__init__()
        self.outputs = outputs = inner * (4 if row.bottleneck else 1)
        if row.bottleneck:
            t_a, t_b = (t, 1) if row.inflated == "a" else (1, t)
            self.a = Unit(inputs, inner, t_a, 1)
            self.b = Unit(inner, inner, t_b, 3, stride)
        else:
            self.a = Unit(inputs, inner, t, 3, stride)
            self.b = Unit(inner, outputs, 1, 3, zero=True)
        self.c = Unit(inner, outputs, 1, 1, zero=True) if row.bottleneck else None
        same = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if same else Unit(inputs, outputs, 1, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.b(self.a(x).relu_())
        if self.c is not None:
            y = self.c(y.relu_())
        return y.add_(self.shortcut(x)).relu_()


class Entry(Unit):
    """The first convolution and pool."""

    def __init__(self, row: Architecture) -> None:
        super().__init__(3, row.width, row.stem_kernel, 7)
        self.conv.stride = (STEMS[row.stem].stride, 2, 2)
        self.pool = MaxPool(*STEMS[row.stem].pool1)

    def forward(self, x: Tensor) -> Tensor:
        # ReLU and the maximum commute, and the pooled map is a quarter of the size.
        return self.pool(super().forward(x)).relu()


class ResNet(Classifier):
    def __init__(self, spec: ModelSpec, row: Architecture) -> None:
        super().__init__(spec, features=row.width * (32 if row.bottleneck else 8))
        self.row = row
        self.stem = Entry(row)
        pool2 = STEMS[row.stem].pool2
        self.pool2 = MaxPool(*pool2) if pool2 else nn.Identity()
        channels = row.width
        for stage, (name, depth) in enumerate(zip(STAGES, row.depths, strict=True)):
            blocks = nn.Sequential()
            for i in range(depth):
                stride = 2 if stage and not i else 1
                block = Residual(row, channels, row.width << stage, row.kernel(stage, i), stride)
                blocks.append(block)
                channels = block.outputs
                if options := spec.blocks.get(f"{name}.{i}"):
                    attach(block, NonLocalBlock(channels, **vars(options)))
            self.add_module(name, blocks)

    def layers(self) -> Iterable[nn.Module]:
        res2, *later = (list(getattr(self, name)) for name in STAGES)
        return [self.stem, *res2, self.pool2, *(block for stage in later for block in stage)]

    def window(self) -> int:
        _, _, padding = STEMS[self.row.stem].pool1
        pooled = (-(-self.spec.clip.crop // 2) + 2 * padding[1] - 3) // 2 + 1
        return -(-pooled // 8)

    def grid(self, site: str) -> tuple[list[float], list[float]]:
        stem, stage = STEMS[self.row.stem], STAGES.index(site.split(".")[0])
        origin, step = [0.0] * 3, [float(stride) for stride in self.stem.conv.stride]
        for pool in filter(None, (stem.pool1, stem.pool2 if stage else None)):
            for axis, (kernel, stride, padding) in enumerate(zip(*pool, strict=True)):
                origin[axis] += step[axis] * ((kernel - 1) / 2 - padding)
                step[axis] *= stride
        return origin, [step[0], step[1] * 2**stage, step[2] * 2**stage]
