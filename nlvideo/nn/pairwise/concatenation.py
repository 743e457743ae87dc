"""The concatenation of Wang et al. (2018)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlvideo.nn.kernels import linear
from nlvideo.nn.pairwise.base import Operands, Pairwise, Sizes


class Concatenation(Pairwise, name="concatenation"):
    row_wise = True
    safe_dtypes = ()  # its running sums lose too much in half precision

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.w = nn.Parameter(torch.empty(2 * sizes.width))

    def weights(self, queries: Tensor, keys: Tensor) -> Tensor:
        pairs = torch.cat(torch.broadcast_tensors(queries[:, :, None], keys[:, None]), dim=-1)
        return (pairs @ self.w).relu() / keys.shape[1]

    def forward(self, block: Operands) -> Tensor:
        """The formula is ReLU(a_i + b_j), with one number for each query and one for each key."""
        for_queries, for_keys = self.w.chunk(2)
        a = _projected(block.x, block.theta, for_queries)
        if block.pools_first:
            b = block.at_keys(lambda x: _projected(x, block.phi, for_keys))
        else:
            b = self.keys(block) @ for_keys[:, None]
        values = linear(block.at_keys(block.g), block.out.weight) / b.shape[1]
        if torch.compiler.is_exporting():  # ONNX cannot search a sorted list
            return (a + b.mT).relu() @ values + block.out.bias
        exact = torch.promote_types(values.dtype, torch.float32)
        sums = _sum_by_sorting(a[..., 0].to(exact), b[..., 0].to(exact), values.to(exact))
        return sums.to(values.dtype) + block.out.bias

    def multiply_adds(self, n: int, m: int) -> int:
        return n * m * 3 * self.sizes.width

    def initialise(self, deviation: Callable[[int], float]) -> None:
        nn.init.normal_(self.w, std=deviation(len(self.w)))


def _projected(x: Tensor, layer: nn.Linear, w: Tensor) -> Tensor:
    """`w . layer(x)`, one wide, without computing `layer(x)`."""
    return (x @ (w @ layer.weight) + w @ layer.bias)[..., None]


def _sum_by_sorting(a: Tensor, b: Tensor, values: Tensor) -> Tensor:
    """The sum over j of ReLU(a_i + b_j) * values_j, for `a` (G, N) and `b` (G, M).

    In falling order of b, the keys that pass the ReLU come first. Their sum is
    a_i * sum(values) + sum(b * values), which are two rows of a table of running sums.
    """
    groups, m = b.shape
    group = torch.arange(groups, device=b.device)[:, None]
    falling, order = b.sort(descending=True)
    passing = torch.searchsorted(-falling, a.contiguous())  # (G, N)
    ordered = values.flatten(0, 1).index_select(0, (order + group * m).flatten()).view_as(values)
    terms = torch.stack([ordered, falling[..., None] * ordered], dim=2)
    table = F.pad(terms.cumsum(1), (0, 0, 0, 0, 1, 0))  # (G, M + 1, 2, C), starting from zero
    rows = 2 * (passing + group * (m + 1))
    # A weighted bag adds each query's two rows without gathering either.
    sums = F.embedding_bag(
        torch.stack([rows, rows + 1], dim=-1).view(-1, 2),
        table.flatten(0, 2),
        per_sample_weights=torch.stack([a, torch.ones_like(a)], dim=-1).view(-1, 2),
        mode="sum",
    )
    return sums.view(*a.shape, -1)
