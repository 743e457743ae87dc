"""The non-local operation, `Wz(sum_j f(i, j) g_j / norm_i)`, in exact fast forms.

B groups, N queries, M keys, C channels, D inner channels. Every form takes the unprojected queries
`x` (B, N, C), `keys` and `values` (B, M, D), and returns (B, N, C). Keys are C wide for Gaussian,
and for concatenation one wide: their half of its product with `w`.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Pairwise = Literal["embedded_gaussian", "gaussian", "dot_product", "concatenation"]
Form = Literal["attention", "folded", "linear", "sorted"]


def choose_form(f: Pairwise, n: int, m: int, c: int, d: int) -> Form:
    """The form with the fewest multiply-adds.

    Folding wins only while M is below about C, so its N x M matrix is no larger than the input.
    """
    if f == "concatenation":
        return "sorted"
    if f == "gaussian":  # both forms cost the same
        return "folded" if m <= c else "attention"
    folded = 2 * m * d * c + 2 * n * m * c
    if f == "dot_product":
        return "folded" if folded <= 2 * n * c * d + m * d * d + d * d * c else "linear"
    return "folded" if folded <= 2 * n * c * d + 2 * n * m * d else "attention"


def attend(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Average `values` by softmax(scale * queries . keys), keeping no N x M matrix."""
    # The fused kernels want a head axis.
    heads = queries[:, None], keys[:, None], values[:, None]
    return F.scaled_dot_product_attention(*heads, scale=scale).squeeze(1)


def attention_form(
    x: Tensor, keys: Tensor, values: Tensor, theta: nn.Linear | None, out: nn.Linear, scale: float
) -> Tensor:
    if theta is None:
        # Rows of weights sum to one, so Wz may come first; the kernels want equal widths.
        return attend(x, keys, out(values), scale)
    return out(attend(theta(x), keys, values, scale))


def folded_form(
    x: Tensor,
    keys: Tensor,
    values: Tensor,
    theta: nn.Linear | None,
    out: nn.Linear,
    scale: float | None,
) -> Tensor:
    """Apply theta and Wz to the M keys, not the N queries. No `scale` means the dot product."""
    keys = keys * (1 / keys.shape[1] if scale is None else scale)
    if theta is None:
        logits = x @ keys.mT
    else:
        logits = torch.baddbmm((keys @ theta.bias)[:, None], x, (keys @ theta.weight).mT)
    if scale is None:
        return torch.baddbmm(out.bias, logits, F.linear(values, out.weight))
    return logits.softmax(-1) @ out(values)


def linear_form(
    x: Tensor, keys: Tensor, values: Tensor, theta: nn.Linear, out: nn.Linear
) -> Tensor:
    """The dot product: with no softmax between them, the products reassociate."""
    summary = keys.mT @ (values / keys.shape[1])  # (B, D, D)
    return torch.baddbmm(out.bias, theta(x), F.linear(summary, out.weight))


def collapsed(x: Tensor, layer: nn.Linear, w: Tensor) -> Tensor:
    """`w . layer(x)`, one wide, without computing `layer(x)`."""
    return (x @ (w @ layer.weight) + w @ layer.bias)[..., None]


def sorted_form(
    x: Tensor, keys: Tensor, values: Tensor, theta: nn.Linear, out: nn.Linear, w: Tensor
) -> Tensor:
    """Concatenation is ReLU(a_i + b_j). In order of `b`, the keys that pass it are a prefix.

    The sum over them is `a_i * sum(u) + sum(b * u)`: two rows of a table of prefix sums.
    """
    exact = torch.promote_types(x.dtype, torch.float32)
    a, b = (term[..., 0].to(exact) for term in (collapsed(x, theta, w.chunk(2)[0]), keys))
    values = F.linear(values, out.weight).to(exact)  # Wz on the M keys, not the N queries
    groups, m = b.shape
    group = torch.arange(groups, device=b.device)[:, None]
    falling, order = b.sort(descending=True)
    passed = torch.searchsorted(-falling, a.contiguous())  # (B, N)
    u = values.flatten(0, 1).index_select(0, (order + group * m).flatten()).view_as(values) / m
    sums = F.pad(torch.stack([u, falling[..., None] * u], 2).cumsum(1), (0, 0, 0, 0, 1, 0))
    rows = 2 * (passed + group * (m + 1))
    # A weighted bag adds each query's two rows without gathering either.
    mixed = F.embedding_bag(
        torch.stack([rows, rows + 1], -1).view(-1, 2),
        sums.flatten(0, 2),
        per_sample_weights=torch.stack([a, torch.ones_like(a)], -1).view(-1, 2),
        mode="sum",
    )
    return mixed.view_as(x).to(x.dtype) + out.bias


def explicit_weights(
    x: Tensor, keys: Tensor, theta: nn.Linear | None, w: Tensor | None, scale: float | None
) -> Tensor:
    """The (B, N, M) weights f / norm, for pictures and export. `w` means concatenation."""
    if theta is not None and w is not None:
        return (collapsed(x, theta, w.chunk(2)[0]) + keys.mT).relu() / keys.shape[1]
    products = (x if theta is None else theta(x)) @ keys.mT
    return products / keys.shape[1] if scale is None else (products * scale).softmax(-1)
