"""Matrix products and softmax attention, each on the kernel that suits the processor.

The choice follows from the processor, the number type and the shapes, and never from a timing, so
that a run can be repeated bit for bit. G groups, N queries, M keys, D and E widths.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

_MAX_FUSED_GROUPS = 65_535  # CUDA's fused attention fails to launch on more
_SHORT_SEQUENCE = 32  # keys; the fused kernels pad fewer than this to a whole tile
_CHUNK_WEIGHTS = 1 << 22  # weights that exist at once, where queries are taken in chunks
_WORTH_A_CONVOLUTION = 1 << 24  # multiply-adds
_WIDE = 128  # channels; with fewer, the softmax costs more than the products around it


def _is_amd_with_avx512() -> bool:
    if sys.platform != "linux" or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    return "AuthenticAMD" in Path("/proc/cpuinfo").read_text()


# On these processors, MKL's float32 products reach half the rate of oneDNN's convolutions.
CONVOLUTIONS_ARE_FASTER = _is_amd_with_avx512()


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    enabled = device.type != "meta" and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if enabled else None


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    return torch.autocast(device.type, enabled=False) if autocast_dtype(device) else nullcontext()


def working_dtype(x: Tensor) -> torch.dtype:
    """The number type in which a product with `x` would be computed."""
    return x.dtype if x.dtype == torch.float64 else autocast_dtype(x.device) or x.dtype


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`."""
    if not _prefers_convolutions(x) or x.numel() * len(weight) < _WORTH_A_CONVOLUTION:
        return F.linear(x, weight, bias)
    image = x.reshape(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
    convolved = F.conv2d(image, weight.contiguous()[..., None, None], bias)
    return convolved.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left` (G, N, D) times `right` (G, D, E), plus a `bias` that broadcasts to (G, 1, E)."""
    if _prefers_convolutions(left) and left[0].numel() * right.shape[2] >= _WORTH_A_CONVOLUTION:
        biases = [None] * len(left) if bias is None else bias.expand(len(left), 1, -1)[:, 0]
        return torch.stack([linear(*group) for group in zip(left, right.mT, biases, strict=True)])
    return torch.bmm(left, right) if bias is None else torch.baddbmm(bias, left, right)


def attention(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Average `values` by softmax(scale * queries . keys), in memory that is linear in N and M."""
    if torch.compiler.is_exporting():
        return _by_products(queries, keys, values, scale)
    groups, m, width = keys.shape
    dtype = working_dtype(queries)
    if dtype == torch.float16:  # only the fused kernel keeps its logits from overflowing
        return _fused(queries, keys, values, scale)
    # On a CPU, plain products are the faster while their weights are about as large as the input.
    if m <= (4 * width if queries.is_cpu else _SHORT_SEQUENCE):
        return _by_products(queries, keys, values, scale)
    wide_convolutions = width >= _WIDE and _prefers_convolutions(queries)
    if wide_convolutions or (queries.is_cpu and dtype == torch.bfloat16):
        chunks = queries.split(max(_CHUNK_WEIGHTS // (groups * m), 256), dim=1)
        parts = [
            checkpoint(_by_products, chunk, keys, values, scale, use_reentrant=False)
            for chunk in chunks
        ]
        return torch.cat(parts, dim=1)
    return _fused(queries, keys, values, scale)


def _prefers_convolutions(x: Tensor) -> bool:
    if not CONVOLUTIONS_ARE_FASTER or torch.compiler.is_exporting():
        return False
    return x.is_cpu and working_dtype(x) == torch.float32


def _by_products(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    return product(product(queries, (keys * scale).mT).softmax(-1), values)


def _fused(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    if len(queries) > _MAX_FUSED_GROUPS:
        pieces = zip(*(t.split(_MAX_FUSED_GROUPS) for t in (queries, keys, values)), strict=True)
        return torch.cat([_fused(q, k, v, scale) for q, k, v in pieces])
    one_head = queries.unsqueeze(1), keys.unsqueeze(1), values.unsqueeze(1)
    return F.scaled_dot_product_attention(*one_head, scale=scale).squeeze(1)
