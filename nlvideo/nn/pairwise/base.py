"""What a pairwise function is, and what a block hands to it.

G groups of positions that see each other, N queries, M keys, C channels, D embedded channels.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from nlvideo.errors import UserError, suggest
from nlvideo.nn import layers
from nlvideo.nn.kernels import linear, product

Embedding = Callable[[Tensor], Tensor]
FUNCTIONS: dict[str, type["Pairwise"]] = {}


@dataclass(frozen=True)
class Sizes:
    """What a function may need to know about its block in order to create parameters."""

    channels: int  # C
    width: int  # D
    scale: float  # 1 / sqrt(D), or 1 with `nl.scale=false`


@dataclass(frozen=True, kw_only=True)
class Operands:
    """A block's input and layers. A fast form may apply the layers in any order that is exact."""

    x: Tensor  # (G, N, C)
    theta: nn.Linear  # this and phi are identities if the function does not embed
    phi: nn.Linear
    g: nn.Linear
    out: nn.Linear
    at_keys: Callable[[Embedding], Tensor]  # applies an embedding and pools: (G, M, width)
    pools_first: bool  # if so, `at_keys` is linear in the embedding


class Pairwise(nn.Module):
    """How much each position of a video attends to each other one.

    A subclass takes a name, as in `class Cosine(Pairwise, name="cosine")`, and defines `weights`.
    To own parameters, it defines `__init__(self, sizes)` and calls `super().__init__(sizes)`.
    """

    embeds: ClassVar[bool] = True  # False compares the positions themselves, without theta and phi
    row_wise: ClassVar[bool] = False  # True promises that no query's weights depend on another's
    # Under any other mixed precision, the block runs in float32.
    safe_dtypes: ClassVar[tuple[torch.dtype, ...]] = (torch.bfloat16,)

    def __init_subclass__(cls, name: str | None = None, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if name is None:
            return
        if not re.fullmatch(r"[A-Za-z][\w-]*", name):
            raise UserError(f"{name!r} cannot name a function. Use letters, digits and _.")
        if name in FUNCTIONS and FUNCTIONS[name].is_built_in():
            raise UserError(f"{name} is a built-in pairwise function. Choose another name.")
        FUNCTIONS[name] = cls

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("nlvideo.")

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes

    def weights(self, queries: Tensor, keys: Tensor) -> Tensor:
        """The formula: from queries (G, N, D) and keys (G, M, D) to normalised (G, N, M)."""
        raise NotImplementedError(f"{type(self).__name__} must define weights(queries, keys).")

    def keys(self, block: Operands) -> Tensor:
        """What `weights` receives as its keys."""
        return block.at_keys(block.phi)

    def forward(self, block: Operands) -> Tensor:
        """Wz y for each query: (G, N, C). A subclass may replace this by a faster, equal form."""
        queries = block.theta(block.x)
        keys = self.keys(block)
        values = block.at_keys(block.g)
        weights = self.weights(queries, keys)
        expected = (*queries.shape[:2], keys.shape[1])
        if weights.shape != expected:
            raise UserError(
                f"{type(self).__name__}.weights returned the shape {tuple(weights.shape)}. It must "
                f"return one weight for each query and key, which is {expected} here."
            )
        return block.out(product(weights.to(values.dtype), values))

    def multiply_adds(self, n: int, m: int) -> int:
        """The cost of `weights` and of the weighted sum, as the literature counts it."""
        compared = self.sizes.width if self.embeds else self.sizes.channels
        return n * m * (compared + self.sizes.width)

    def initialise(self, deviation: Callable[[int], float]) -> None:
        """Draw own parameters as the block does. `deviation` maps a fan-out to a deviation."""


def find_function(name: str, key: str = "nl.f") -> type[Pairwise]:
    if name not in FUNCTIONS:
        raise UserError(
            f"{key}={name} is not a known pairwise function.{suggest(name, FUNCTIONS)} Use one of "
            f"{', '.join(FUNCTIONS)}, or name the file that defines it with --plugin FILE.py."
        )
    return FUNCTIONS[name]


def folding_pays(block: Operands, keys: Tensor, usual: int) -> bool:
    """Whether applying theta and Wz to the keys takes fewer multiply-adds than `usual`.

    That holds only while M is below about C, so the N x M weights are no larger than the input.
    """
    if not layers.applies(layers.FOLDED_ON, keys):
        return False
    (_, n, c), (_, m, d) = block.x.shape, keys.shape
    return 2 * m * d * c + 2 * n * m * c <= usual


def folded_logits(block: Operands, keys: Tensor) -> Tensor:
    """theta(x) . keys, with theta applied to the M keys in place of the N queries."""
    bias = (keys @ block.theta.bias).unsqueeze(1)
    return product(block.x, linear(keys, block.theta.weight.T).mT, bias)
