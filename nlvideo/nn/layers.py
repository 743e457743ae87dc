"""The layers of the video networks. B clips, C channels, T frames, H x W pixels.

A CPU runs them as 2D layers on views of channels-last activations, which is faster there. On a GPU
the views would only cost time in Python. Either way, weights keep their `Conv3d` shapes.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm

from nlvideo.nn.kernels import linear, working_dtype

Triple = tuple[int, int, int]
# The types of device on which each shortcut pays. `scripts/gpu_check.py` races the alternatives.
LOWERED_ON = {"cpu"}
COLUMNS_ON = {"cpu", "cuda"}
FOLDED_ON = {"cpu"}  # a block's folded forms trade arithmetic for more kernels


def per_frame(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a 2D layer to (B * T, C, H, W)."""
    frames = x.permute(0, 2, 3, 4, 1).flatten(0, 1).permute(0, 3, 1, 2)
    return layer(frames).unflatten(0, (-1, x.shape[2])).transpose(1, 2)


def per_pixel(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a 2D layer to (B, C, T, H * W)."""
    pixels = x.permute(0, 2, 3, 4, 1).flatten(2, 3).permute(0, 3, 1, 2)
    return layer(pixels).unflatten(3, x.shape[3:])


def merged(layer: nn.Conv3d | nn.Linear, norm: BatchNorm) -> tuple[Tensor, Tensor]:
    """The weight and bias of one layer that equals `layer` followed by `norm` in evaluation."""
    assert norm.running_mean is not None
    assert norm.running_var is not None
    gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
    mean = norm.running_mean if layer.bias is None else norm.running_mean - layer.bias
    by_output = gain.view(-1, *[1] * (layer.weight.ndim - 1))
    return layer.weight * by_output, norm.bias - mean * gain


def applies(devices: set[str], x: Tensor) -> bool:
    # An export takes no shortcut: ONNX has no channels-last memory, and one form serves all sizes.
    return x.device.type in devices and not torch.compiler.is_exporting()


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Conv(nn.Conv3d):
    """A bias-free convolution, padded by half its kernel."""

    def __init__(self, inputs: int, outputs: int, kernel: Triple, stride: Triple = (1, 1, 1)):
        t, h, w = kernel
        super().__init__(inputs, outputs, kernel, stride, (t // 2, h // 2, w // 2), bias=False)

    def reset_parameters(self) -> None:
        nn.init.kaiming_normal_(self.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor, norm: BatchNorm | None = None) -> Tensor:
        """`norm`, if given, is applied as in evaluation, with no pass over the activations."""
        weight, bias = (self.weight, self.bias) if norm is None else merged(self, norm)
        t, h, w = self.kernel_size
        if self.in_channels <= 4 and w > 1 and applies(COLUMNS_ON, x):
            return self._on_columns(x, weight, bias)
        # As a 2D convolution over (T, H * W), t x 1 x 1 would take twice as long to train.
        if t > 1 or self.stride[0] > 1 or not applies(LOWERED_ON, x):
            return F.conv3d(x, weight, bias, self.stride, self.padding)
        stride = self.stride[1:]
        if h == 1 and stride != (1, 1) and self.in_channels < 16:
            # When oneDNN strides over so few channels, its backward pass corrupts the heap.
            x, stride = x[..., :: stride[0], :: stride[1]], (1, 1)
        return per_frame(lambda v: F.conv2d(v, weight.squeeze(2), bias, stride, h // 2), x)

    def _on_columns(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Three channels starve the matrix units, so the kernel's columns become channels."""
        (t, h, w), (*stride, step), channels = self.kernel_size, self.stride, self.in_channels
        spare = 0 if x.is_cpu else -w % 8  # tensor cores want a multiple of 8 channels
        pixels = x.permute(0, 2, 3, 4, 1).to(working_dtype(x))
        rows = F.pad(pixels, (0, 0, w // 2, w // 2 + spare)).flatten(3)
        columns = rows.unfold(3, (w + spare) * channels, step * channels).contiguous()
        kernel = F.pad(weight, (0, spare)).permute(0, 4, 1, 2, 3).flatten(1, 2)[..., None]
        padding = t // 2, h // 2, 0
        return F.conv3d(columns.permute(0, 4, 1, 2, 3), kernel, bias, (*stride, 1), padding)


class MaxPool(nn.Module):
    """A max pool. It leaves alone an axis that is shorter than it."""

    def __init__(self, kernel: Triple, stride: Triple, padding: Triple = (0, 0, 0)) -> None:
        super().__init__()
        self.kernel, self.stride, self.padding = kernel, stride, padding

    @property
    def per_frame(self) -> bool:
        return self.kernel[0] == self.stride[0] == 1

    def forward(self, x: Tensor) -> Tensor:
        sizes = zip(self.kernel, x.shape[2:], self.padding, strict=True)
        t, h, w = (kernel if size + 2 * pad >= kernel else int(size) for kernel, size, pad in sizes)
        stride, padding = self.stride, self.padding
        if not applies(LOWERED_ON, x) and (t, h, w, *stride) != (1,) * 6:
            return F.max_pool3d(x, (t, h, w), stride, padding)
        if (t, stride[0]) != (1, 1):
            x = per_pixel(lambda v: F.max_pool2d(v, (t, 1), (stride[0], 1), (padding[0], 0)), x)
        if (h, w) != (1, 1):
            x = per_frame(lambda v: F.max_pool2d(v, (h, w), stride[1:], padding[1:]), x)
        return x


class Norm(nn.BatchNorm3d):
    """Batch norm that can start at zero, and that accepts a batch of one value per channel.

    With a fixed momentum it does not count its batches, which would take a kernel of its own.
    """

    def __init__(self, channels: int, *, zero: bool = False) -> None:
        self.zero = zero
        super().__init__(channels)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.zero:
            nn.init.zeros_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        if self.momentum is None or not self.track_running_stats:
            return super().forward(x)
        learns = self.training and x.numel() > self.num_features
        statistics = self.running_mean, self.running_var
        return F.batch_norm(x, *statistics, self.weight, self.bias, learns, self.momentum, self.eps)
