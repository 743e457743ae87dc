"""The non-local block, `z = x + norm(Wz y)`. B clips, C channels, T frames, H x W pixels."""

import re
from dataclasses import dataclass
from typing import Any, Literal, cast, get_args

import torch
from torch import Tensor, nn

from nlvideo.errors import UserError, require_choice, require_range
from nlvideo.nn.kernels import autocast_dtype, without_autocast
from nlvideo.nn.layers import Linear, MaxPool, Norm
from nlvideo.nn.pairwise.base import Embedding, Operands, Sizes, find_function

Extent = Literal["spacetime", "space", "time"]
Pool = Literal["before", "after", "none"]
BlockInit = Literal["he", "normal"]


@dataclass(frozen=True, kw_only=True)
class BlockOptions:
    f: str = "embedded_gaussian"
    extent: Extent = "spacetime"
    pool: Pool = "before"  # where keys are max-pooled 2 x 2: before or after phi and g
    scale: bool = True  # divide embedded softmax logits by the root of the embedded width
    norm: bool = True  # without a norm, Wz starts at zero
    group_frames: int = 0  # attend within runs of this many frames; 0 is the whole clip
    init: BlockInit = "he"  # "normal" is the authors' code: a deviation of 0.01

    def __post_init__(self) -> None:
        for name, kind in ("extent", Extent), ("pool", Pool), ("init", BlockInit):
            require_choice(name, getattr(self, name), get_args(kind))
        require_range("group_frames", self.group_frames, 0)


class NonLocalBlock(nn.Module):
    """A residual block in which each position sums over all others. It starts as the identity.

    It takes (B, C, L), (B, C, H, W) or (B, C, T, H, W). `options` are those of `BlockOptions`.
    With `class_tokens`, it takes a transformer's tokens as (B, C, T, 1, tokens): each frame has
    that many class tokens, which attend like any other position, and then a square of patches.
    """

    def __init__(
        self, channels: int, f: str = BlockOptions.f, *, class_tokens: int = 0, **options: Any
    ) -> None:
        super().__init__()
        require_range("channels", channels, 1)
        self.options = BlockOptions(f=f, **options)
        self.channels, self.class_tokens = channels, class_tokens
        width = max(channels // 2, 1)
        scale = width**-0.5 if self.options.scale else 1.0
        self.pairwise = find_function(f, "f")(Sizes(channels, width, scale))
        self.theta = Linear(channels, width) if self.pairwise.embeds else nn.Identity()
        self.phi = Linear(channels, width) if self.pairwise.embeds else nn.Identity()
        self.g = Linear(channels, width)
        self.out = Linear(width, channels)
        self.norm = Norm(channels, zero=True) if self.options.norm else nn.Identity()
        # Pooled keys would no longer line up with the pixel of a query that attends in time only.
        self.pooled = self.options.pool != "none" and self.options.extent != "time"
        self.pool = MaxPool((1, 2, 2), (1, 2, 2))
        self.register_load_state_dict_pre_hook(_accept_version_1)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        def deviation(fan_out: int) -> float:
            return (2 / fan_out) ** 0.5 if self.options.init == "he" else 0.01

        for layer in self.theta, self.phi, self.g, self.out:
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=deviation(layer.out_features))
                nn.init.zeros_(layer.bias)
        self.pairwise.initialise(deviation)
        if not self.options.norm:
            nn.init.zeros_(self.out.weight)

    def extra_repr(self) -> str:
        return f"{self.channels}, f={self.options.f}, extent={self.options.extent}"

    def forward(self, x: Tensor) -> Tensor:
        video = self._as_video(x)
        narrow = autocast_dtype(x.device)
        if narrow is None or narrow in self.pairwise.safe_dtypes:
            residual = self._residual(video)
        else:  # in float16, for example, true values can pass 65,504 before the norm
            with without_autocast(x.device):
                residual = self._residual(video.float())
        # A needless view would give a batch of one's gradient strides that slow the norm tenfold.
        return x + (residual if x.ndim == 5 else residual.view(x.shape)).to(x.dtype)

    def weights(self, video: Tensor, position: tuple[int, int, int]) -> Tensor:
        """The weight that the query at (t, y, x) gives each key: (B, T, H', W'), zero out of reach.

        Where keys are pooled, key (y, x) stands for the 2 x 2 positions from (2y, 2x).
        """
        t, y, x = position
        patches = self.patches(video)
        frames = self._group_frames(video.shape[2])
        first = t - t % frames
        place = self.class_tokens + y * patches.shape[4] + x
        weights = torch.zeros_like((self.pool(patches) if self.pooled else patches)[:, 0])
        reach = video[:, :, first : first + frames]
        if self.options.extent == "time":
            along_pixel = reach.flatten(3)[..., place, None, None]
            weights[:, first : first + frames, y, x] = self._row(along_pixel, t - first)
        else:
            row = self._row(reach, (t - first) * video[0, 0, 0].numel() + place)
            by_frame = row.unflatten(1, (frames, -1))[..., self.class_tokens :]
            weights[:, first : first + frames] = by_frame.unflatten(2, weights.shape[2:])
        return weights

    def patches(self, video: Tensor) -> Tensor:
        """The block's input or output as a map (B, C, T, H, W), without any class tokens."""
        if not self.class_tokens:
            return video
        side = round((video.shape[4] - self.class_tokens) ** 0.5)  # math.isqrt breaks the graph
        return video[:, :, :, 0, self.class_tokens :].unflatten(3, (side, side))

    def multiply_adds(self, x: Tensor) -> int:
        """For one clip, as plain matrix products, although the forms that run need fewer."""
        video = self._as_video(x)[:1]
        groups, n, _ = self._grouped(video.movedim(1, 4)).shape
        m = self._grouped(self._pooled(video).movedim(1, 4)).shape[1]
        embedded_keys = n if self.options.pool == "after" else m
        layers = (n + embedded_keys) * self.g.weight.numel() * (2 if self.pairwise.embeds else 1)
        return groups * (layers + self.pairwise.multiply_adds(n, m))

    def _residual(self, video: Tensor) -> Tensor:
        video = video.contiguous(memory_format=torch.channels_last_3d)
        clips, channels, frames, height, width = video.shape
        z = self.pairwise(self._operands(video))
        if self.options.extent == "time":
            z = z.unflatten(0, (-1, height * width)).transpose(1, 2)
        z = z.contiguous().view(clips, frames, height, width, channels)
        return self.norm(z.permute(0, 4, 1, 2, 3))

    def _operands(self, video: Tensor) -> Operands:
        positions = video.permute(0, 2, 3, 4, 1)
        pools_first = self.options.pool != "after" or not self.pooled
        if pools_first:
            pooled = self._grouped(self._pooled(video).permute(0, 2, 3, 4, 1))

        def at_keys(embed: Embedding) -> Tensor:
            if pools_first:
                return embed(pooled)
            return self._grouped(self._pooled(embed(positions).movedim(4, 1)).movedim(1, 4))

        return Operands(
            x=self._grouped(positions),
            theta=cast(nn.Linear, self.theta),
            phi=cast(nn.Linear, self.phi),
            g=self.g,
            out=self.out,
            at_keys=at_keys,
            pools_first=pools_first,
        )

    def _row(self, group: Tensor, query: int) -> Tensor:
        """One query's weights (B, M), where all positions of `group` see each other."""
        operands = self._operands(group)
        queries = self.theta(operands.x)
        keys = self.pairwise.keys(operands)
        if self.pairwise.row_wise:
            return self.pairwise.weights(queries[:, query, None], keys)[:, 0]
        return self.pairwise.weights(queries, keys)[:, query]

    def _pooled(self, video: Tensor) -> Tensor:
        if not self.pooled:
            return video
        if not self.class_tokens:
            return self.pool(video)
        patches = self.pool(self.patches(video)).flatten(3).unsqueeze(3)
        return torch.cat([video[..., : self.class_tokens], patches], dim=4)

    def _grouped(self, positions: Tensor) -> Tensor:
        """(B, T, H, W, width) to (groups, positions that see each other, width)."""
        _, t, h, w, width = positions.shape
        frames = self._group_frames(t)
        if self.options.extent == "time":
            by_pixel = positions.reshape(-1, frames, h * w, width).transpose(1, 2)
            return by_pixel.reshape(-1, frames, width)
        return positions.reshape(-1, frames * h * w, width)

    def _group_frames(self, t: int) -> int:
        frames = 1 if self.options.extent == "space" else min(self.options.group_frames or t, t)
        if t % frames:
            raise UserError(
                f"A block that attends in groups of {frames} frames received {t}. "
                f"Use a clip length that gives it a multiple of {frames}, or no grouping."
            )
        return frames

    def _as_video(self, x: Tensor) -> Tensor:
        if x.ndim not in (3, 4, 5) or x.shape[1] != self.channels:
            raise UserError(
                f"This block takes (B, {self.channels}, L), (B, {self.channels}, H, W) or "
                f"(B, {self.channels}, T, H, W), not {tuple(x.shape)}. Put channels second."
            )
        if x.ndim == 3:
            return x[..., None, None] if self.options.extent == "time" else x[:, :, None, None]
        if x.ndim == 4 and self.options.extent == "time":
            raise UserError("extent=time needs a time axis, which an image lacks. Use space.")
        return x[:, :, None] if x.ndim == 4 else x


def tensors_from_version_1(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Version 1 of the stored formats kept concatenation's vector in the block itself."""
    return {re.sub(r"(?<=\.non_local\.)w$", "pairwise.w", key): t for key, t in tensors.items()}


def _accept_version_1(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: object) -> None:
    """The same, for a state dict that a user's own program saved."""
    if f"{prefix}w" in state:
        state[f"{prefix}pairwise.w"] = state.pop(f"{prefix}w")
