"""The simplified non-local block of Cao et al. (2019): one attention map serves all queries."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from nlvideo.nn.pairwise.base import Operands, Pairwise, Sizes


class GlobalContext(Pairwise, name="global_context"):
    embeds = False
    row_wise = True

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.w = nn.Parameter(torch.empty(sizes.channels))

    def weights(self, queries: Tensor, keys: Tensor) -> Tensor:
        shared = (keys @ self.w).softmax(-1)
        return shared[:, None].expand(-1, queries.shape[1], -1)

    def forward(self, block: Operands) -> Tensor:
        """Every query has the same sum, so it is computed for the first alone."""
        weights = self.weights(block.x[:, :1], self.keys(block))
        return block.out(weights @ block.at_keys(block.g)).expand_as(block.x)

    def multiply_adds(self, n: int, m: int) -> int:
        return m * (self.sizes.channels + self.sizes.width)

    def initialise(self, deviation: Callable[[int], float]) -> None:
        nn.init.normal_(self.w, std=deviation(len(self.w)))
