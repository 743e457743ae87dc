"""The dot product of Wang et al. (2018)."""

from torch import Tensor

from nlvideo.nn.kernels import linear, product
from nlvideo.nn.pairwise.base import Operands, Pairwise, folded_logits, folding_pays


class DotProduct(Pairwise, name="dot_product"):
    row_wise = True

    def weights(self, queries: Tensor, keys: Tensor) -> Tensor:
        return queries @ keys.mT / keys.shape[1]

    def forward(self, block: Operands) -> Tensor:
        """With no softmax between them, the products can be taken in the cheapest order."""
        keys, out = self.keys(block), block.out
        (_, n, c), (_, m, d) = block.x.shape, keys.shape
        values = block.at_keys(block.g) / m  # first, so that the sum over the keys stays small
        if folding_pays(block, keys, usual=2 * n * c * d + m * d * d + d * d * c):
            return product(folded_logits(block, keys), linear(values, out.weight), out.bias)
        summary = linear(product(keys.mT, values), out.weight)  # (G, D, C)
        return product(block.theta(block.x), summary, out.bias)
