"""The non-local block, `z = x + norm(Wz y)`. B clips, C channels, T frames, H x W pixels."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from nlvideo.errors import UserError, require_choice, require_range
from nlvideo.nn import pairwise
from nlvideo.nn.layers import MaxPool, Norm, autocast_dtype, without_autocast
from nlvideo.nn.pairwise import Form, Pairwise

Extent = Literal["spacetime", "space", "time"]
Pool = Literal["before", "after", "none"]
BlockInit = Literal["he", "normal"]


@dataclass(frozen=True, kw_only=True)
class BlockOptions:
    f: Pairwise = "embedded_gaussian"
    extent: Extent = "spacetime"
    pool: Pool = "before"  # where keys are max-pooled 2 x 2: before or after phi and g
    scale: bool = True  # divide embedded Gaussian logits by the root of the inner width
    norm: bool = True  # without one, Wz starts at zero
    group_frames: int = 0  # attend within runs of this many frames; 0 is the whole clip
    init: BlockInit = "he"  # "normal" is the authors' code: a deviation of 0.01

    def __post_init__(self) -> None:
        for name, kind in ("f", Pairwise), ("extent", Extent), ("pool", Pool), ("init", BlockInit):
            require_choice(name, getattr(self, name), get_args(kind))
        require_range("group_frames", self.group_frames, 0)


class NonLocalBlock(nn.Module):
    """A residual block in which each position sums over all others. It starts as the identity.

    It takes (B, C, L), (B, C, H, W) or (B, C, T, H, W). `options` are those of `BlockOptions`.
    """

    def __init__(self, channels: int, f: Pairwise = BlockOptions.f, **options: Any) -> None:
        super().__init__()
        require_range("channels", channels, 1)
        self.options = BlockOptions(f=f, **options)
        self.channels, inner = channels, max(channels // 2, 1)
        self.theta = None if f == "gaussian" else nn.Linear(channels, inner)
        self.phi = None if f == "gaussian" else nn.Linear(channels, inner)
        self.g = nn.Linear(channels, inner)
        self.w = nn.Parameter(torch.empty(2 * inner)) if f == "concatenation" else None
        self.out = nn.Linear(inner, channels)
        self.norm = Norm(channels, zero=True) if self.options.norm else nn.Identity()
        # Pooled keys would no longer line up with a time-only query's pixel.
        self.pooled = self.options.pool != "none" and self.options.extent != "time"
        self.pool = MaxPool((1, 2, 2), (1, 2, 2)) if self.pooled else nn.Identity()
        # What multiplies the logits; None for the functions that have no softmax.
        self.scale = {
            "gaussian": 1.0,
            "embedded_gaussian": inner**-0.5 if self.options.scale else 1.0,
        }.get(f)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        he = self.options.init == "he"
        for layer in self.theta, self.phi, self.g, self.out:
            if layer is not None:
                nn.init.normal_(layer.weight, std=(2 / layer.out_features) ** 0.5 if he else 0.01)
                nn.init.zeros_(layer.bias)
        if self.w is not None:
            nn.init.normal_(self.w, std=(2 / len(self.w)) ** 0.5 if he else 0.01)
        if not self.options.norm:
            nn.init.zeros_(self.out.weight)

    def extra_repr(self) -> str:
        return f"{self.channels}, f={self.options.f}, extent={self.options.extent}"

    def forward(self, x: Tensor) -> Tensor:
        video = self._as_video(x)
        n, m = self.sizes(video.shape)
        form = pairwise.choose_form(self.options.f, n, m, self.channels, self.g.out_features)
        cast = autocast_dtype(x.device)
        # Only the fused kernel is safe in fp16: elsewhere true values pass 65,504 before the norm.
        if (cast == torch.float16 and form != "attention") or (cast and form == "sorted"):
            with without_autocast(x.device):
                residual = self._residual(video.float(), form)
        else:
            residual = self._residual(video, form)
        # A needless view would give a batch of one's gradient strides that slow the norm tenfold.
        return x + (residual if x.ndim == 5 else residual.view(x.shape)).to(x.dtype)

    def sizes(self, shape: torch.Size) -> tuple[int, int]:
        """How many queries and keys see each other in a video of this shape."""
        _, _, t, h, w = shape
        frames = self._group_frames(t)
        pixels = 1 if self.options.extent == "time" else h * w
        return frames * pixels, frames * (
            max(h // 2, 1) * max(w // 2, 1) if self.pooled else pixels
        )

    def weights(self, video: Tensor, position: tuple[int, int, int]) -> Tensor:
        """The weight that the query at (t, y, x) gives each key: (B, T, H', W'), zero out of reach.

        Where keys are pooled, key (y, x) stands for the 2 x 2 positions from (2y, 2x).
        """
        t, y, x = position
        keys, _ = self._keys_and_values(video)
        frames = self._group_frames(video.shape[2])
        reach: tuple[slice, ...] = (slice(None), slice(t - t % frames, t - t % frames + frames))
        if self.options.extent == "time":
            reach += (slice(y, y + 1), slice(x, x + 1))
        query, reached = video[:, None, :, t, y, x], keys[reach].flatten(1, 3)
        row = pairwise.explicit_weights(query, reached, self.theta, self.w, self.scale)
        weights = row.new_zeros(keys.shape[:-1])
        weights[reach] = row.view_as(weights[reach])
        return weights

    def _residual(self, video: Tensor, form: Form) -> Tensor:
        video = video.contiguous(memory_format=torch.channels_last_3d)
        positions = video.permute(0, 2, 3, 4, 1)
        x, keys, values = map(self._grouped, (positions, *self._keys_and_values(video)))
        theta, out, scale = self.theta, self.out, self.scale
        if form == "folded":
            z = pairwise.folded_form(x, keys, values, theta, out, scale)
        elif theta is None or scale is not None:
            z = pairwise.attention_form(x, keys, values, theta, out, scale or 1.0)
        elif self.w is None:
            z = pairwise.linear_form(x, keys, values, theta, out)
        elif torch.compiler.is_exporting():  # ONNX has no searchsorted
            z = out(pairwise.explicit_weights(x, keys, theta, self.w, scale) @ values)
        else:
            z = pairwise.sorted_form(x, keys, values, theta, out, self.w)
        if self.options.extent == "time":
            z = z.unflatten(0, (-1, video.shape[3] * video.shape[4])).transpose(1, 2)
        return self.norm(z.reshape(positions.shape).permute(0, 4, 1, 2, 3))

    def _keys_and_values(self, video: Tensor) -> tuple[Tensor, Tensor]:
        """Both as (B, T, H', W', width)."""
        late = self.options.pool == "after"
        source = (video if late else self.pool(video)).permute(0, 2, 3, 4, 1)
        if self.phi is not None and self.w is not None and not late:
            return pairwise.collapsed(source, self.phi, self.w.chunk(2)[1]), self.g(source)
        keys, values = source if self.phi is None else self.phi(source), self.g(source)
        if late:
            keys, values = (self.pool(v.movedim(4, 1)).movedim(1, 4) for v in (keys, values))
        return keys if self.w is None else keys @ self.w.chunk(2)[1][:, None], values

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
