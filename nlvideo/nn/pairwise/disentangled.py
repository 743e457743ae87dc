"""The disentangled function of Yin et al. (2020): a whitened pairwise term, plus a unary one."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from nlvideo.nn.kernels import attention
from nlvideo.nn.pairwise.base import Operands, Pairwise, Sizes


class Disentangled(Pairwise, name="disentangled"):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.m = nn.Parameter(torch.empty(sizes.channels))

    def keys(self, block: Operands) -> Tensor:
        """phi(x), with the unary logit m . x as one more column."""
        return torch.cat([block.at_keys(block.phi), self._unary_logits(block)], dim=-1)

    def weights(self, queries: Tensor, keys: Tensor) -> Tensor:
        keys, unary = keys[..., :-1], keys[..., -1:]
        whitened = _centred(queries) @ _centred(keys).mT * self.sizes.scale
        return whitened.softmax(-1) + unary.mT.softmax(-1)

    def forward(self, block: Operands) -> Tensor:
        """The keys need no centring: their mean adds the same amount to all of a query's logits."""
        queries = _centred(block.theta(block.x))
        values = block.at_keys(block.g)
        pairwise = attention(queries, block.at_keys(block.phi), values, self.sizes.scale)
        unary = self._unary_logits(block).mT.softmax(-1) @ values
        return block.out(pairwise + unary)

    def multiply_adds(self, n: int, m: int) -> int:
        return super().multiply_adds(n, m) + m * (self.sizes.channels + self.sizes.width)

    def initialise(self, deviation: Callable[[int], float]) -> None:
        nn.init.normal_(self.m, std=deviation(len(self.m)))

    def _unary_logits(self, block: Operands) -> Tensor:
        return block.at_keys(lambda x: x @ self.m[:, None])


def _centred(positions: Tensor) -> Tensor:
    return positions - positions.mean(1, keepdim=True)
