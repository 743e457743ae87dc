"""The two softmax functions of Wang et al. (2018)."""

import torch
from torch import Tensor

from nlvideo.nn.kernels import attention, product, working_dtype
from nlvideo.nn.pairwise.base import Operands, Pairwise, folded_logits, folding_pays


class EmbeddedGaussian(Pairwise, name="embedded_gaussian"):
    row_wise = True
    safe_dtypes = (torch.bfloat16, torch.float16)

    def weights(self, queries: Tensor, keys: Tensor) -> Tensor:
        return (queries @ keys.mT * self.sizes.scale).softmax(-1)

    def forward(self, block: Operands) -> Tensor:
        keys, values = self.keys(block), block.at_keys(block.g)
        (_, n, c), (_, m, d) = block.x.shape, keys.shape
        overflows = working_dtype(keys) == torch.float16
        if not overflows and folding_pays(block, keys, usual=2 * n * c * d + 2 * n * m * d):
            # Each row of weights sums to one, so Wz may come before the average.
            weights = folded_logits(block, keys * self.sizes.scale).softmax(-1)
            return product(weights, block.out(values))
        return block.out(attention(block.theta(block.x), keys, values, self.sizes.scale))


class Gaussian(Pairwise, name="gaussian"):
    embeds = False
    row_wise = True
    safe_dtypes = (torch.bfloat16, torch.float16)

    def weights(self, queries: Tensor, keys: Tensor) -> Tensor:
        return (queries @ keys.mT).softmax(-1)

    def forward(self, block: Operands) -> Tensor:
        # Wz comes first, because the fused kernels want keys and values of equal width.
        return attention(block.x, self.keys(block), block.out(block.at_keys(block.g)), scale=1.0)
