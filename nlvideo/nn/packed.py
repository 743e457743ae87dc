"""A linear layer for testing in bf16 on a CPU, which keeps its weight in oneDNN's own layout.

`F.linear` lays the weight out anew in every call, which is an eighth of a transformer's time. The
operators that avoid it are those of PyTorch's compiler. They are not public, so they are used only
here, and only where they exist.
"""

import torch
from torch import Tensor, nn

_OPERATORS = "_is_mkldnn_bf16_supported", "_reorder_linear_weight", "_linear_pointwise"


def can_pack(layer: nn.Linear, dtype: torch.dtype) -> bool:
    exist = all(hasattr(torch.ops.mkldnn, name) for name in _OPERATORS)
    wanted = layer.weight.is_cpu and dtype == torch.bfloat16
    return wanted and exist and torch.ops.mkldnn._is_mkldnn_bf16_supported()


class PackedLinear(nn.Linear):
    @classmethod
    def convert(cls, layer: nn.Linear) -> None:
        """Its own weight stays as it is, because some libraries read that directly."""
        layer.__class__ = cls
        layer.packed_weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.bfloat16())
        layer.packed_bias = None if layer.bias is None else layer.bias.bfloat16()

    def forward(self, x: Tensor) -> Tensor:
        weights = self.packed_weight, self.packed_bias
        return torch.ops.mkldnn._linear_pointwise(x.bfloat16(), *weights, "none", [], "")
