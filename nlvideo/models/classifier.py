"""What every backbone shares: input scaling, the order of layers and blocks, and the two heads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from nlvideo.errors import UserError
from nlvideo.models.spec import ModelSpec
from nlvideo.nn.block import BlockOptions, NonLocalBlock
from nlvideo.nn.brighten import Brighten
from nlvideo.nn.insert import CHILD, attach, require_free, site_outputs
from nlvideo.nn.layers import Norm

Grid = tuple[list[float], list[float]]  # the centre (t, y, x) of the first cell, and the step
# The trend tells sitting down from standing up. For most classes it is noise, so it counts less.
_TREND_WEIGHT = 0.2


class Classifier(nn.Module):
    """Normalised clips (B, 3, T, H, W) to logits (B, classes).

    A family's subclass adds the modules that its `Backbone.layers` names. A layer may declare its
    number of `outputs`, its `class_tokens`, and that it works `per_frame`.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, spec: ModelSpec, width: int) -> None:
        """`width` is that of the features after the neck."""
        super().__init__()
        self.spec = replace(spec, blocks={})
        self.recompute = False  # activation checkpointing
        self.trained_on: str | None = None  # the record of footage that its weights file holds
        self.brighten = Brighten(spec.clip.mean, spec.clip.std)
        self.neck: nn.Module = nn.Identity()  # between the pool and the classifier
        self.standardise = Norm(3 * width) if spec.readout == "moments" else None
        self.dropout = nn.Dropout(0.5)
        self.head = nn.Linear(3 * width if self.standardise else width, len(spec.classes))
        self.reset_head()
        self.register_buffer("mean", 255.0 * torch.tensor(spec.clip.mean), persistent=False)
        self.register_buffer("std", 255.0 * torch.tensor(spec.clip.std), persistent=False)
        self.order = self._layers_and_blocks()

    @property
    def classes(self) -> list[str]:
        return list(self.spec.classes)

    def reset_head(self) -> None:
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.zeros_(self.head.bias)

    def add_blocks(self, blocks: dict[str, BlockOptions]) -> None:
        """Blocks start as identities, so the model's outputs stay as they are."""
        layers = {site: self._last_layer_of(site) for site in blocks}
        declared = {site: getattr(layer, "outputs", None) for site, layer in layers.items()}
        probed = self._probe([site for site, width in declared.items() if width is None])
        for site in blocks:
            require_free(site, self.get_submodule(site))
        for site, options in blocks.items():
            tokens = getattr(layers[site], "class_tokens", 0)
            block = NonLocalBlock(
                declared[site] or probed[site], class_tokens=tokens, **vars(options)
            )
            block.to(self.head.weight.device, self.head.weight.dtype).train(self.training)
            if layers[site] is None:
                attach(self.get_submodule(site), block)
            else:  # it takes its own turn in `order`
                self.get_submodule(site).add_module(CHILD, block)
        self.spec = replace(self.spec, blocks=self.spec.blocks | blocks)
        self.order = self._layers_and_blocks()

    def modules_of(self, turn: str) -> Iterator[nn.Module]:
        """Everything that runs in one turn of `order`, which leaves out the block after it."""
        for name, module in self.get_submodule(turn).named_modules():
            if name.partition(".")[0] != CHILD:
                yield module

    def per_frame_turns(self) -> int:
        """For how many turns each frame's activations depend on that frame alone."""
        for count, turn in enumerate(self.order):
            has_block = any(isinstance(module, NonLocalBlock) for module in self.modules_of(turn))
            if has_block or not getattr(self.get_submodule(turn), "per_frame", False):
                return count
        return len(self.order)

    def folds_norms(self, module: nn.Module) -> bool:
        """Whether, among this module's children, a norm always follows the layer before it."""
        return isinstance(module, NonLocalBlock)

    def synchronise_norms(self) -> None:
        nn.SyncBatchNorm.convert_sync_batchnorm(self)

    def window(self) -> int | None:
        """The side of the training crop's feature map. None pools any view whole."""
        return None

    def grid(self, site: str, clip: Sequence[int], cells: Sequence[int]) -> Grid:
        """Where the cells of a site's map lie in a clip. Both shapes are (T, H, W)."""
        steps = [size / count for size, count in zip(clip, cells, strict=True)]
        return [(step - 1) / 2 for step in steps], steps

    def normalise(self, frames: Tensor) -> Tensor:
        """uint8 RGB (B, T, H, W, 3) to the network's input, in channels-last memory."""
        return (frames - self.mean).div_(self.std).permute(0, 4, 1, 2, 3)

    def features(self, clips: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """The last feature map, or what the turns of `order` from `start` to `stop` make."""
        if not start and (clips.ndim != 5 or clips.shape[1] != 3):
            raise UserError(
                f"The model takes clips of shape (B, 3, T, H, W), not {tuple(clips.shape)}. "
                "model.normalise makes them from frames of shape (B, T, H, W, 3)."
            )
        x = clips.contiguous(memory_format=torch.channels_last_3d)
        for turn in self.order[start:stop]:
            layer = self.get_submodule(turn)
            recompute = self.recompute and torch.is_grad_enabled()
            x = checkpoint(layer, x, use_reentrant=False) if recompute else layer(x)
        return x

    def forward(self, clips: Tensor, start: int = 0) -> Tensor:
        return self.logits(self.features(clips, start))

    def logits(self, features: Tensor) -> Tensor:
        """The training head, which pools the whole map."""
        # Pooling the channels-last view keeps the gradient channels-last too.
        positions = features.permute(0, 2, 3, 4, 1)
        if self.standardise is None:
            return self.head(self.dropout(self.neck(positions.mean((1, 2, 3)))))
        moments = _moments(self.neck(positions.mean((2, 3))))
        mean, deviation, trend = (
            self.standardise(moments[..., None, None, None]).flatten(1).chunk(3, 1)
        )
        return self.head(self.dropout(torch.cat([mean, deviation, _TREND_WEIGHT * trend], dim=1)))

    def probabilities(self, clips: Tensor) -> Tensor:
        """The test head, for views of any size: (B, classes)."""
        return self.score(self.features(clips))

    def score(self, features: Tensor) -> Tensor:
        side = self.window()
        if side is None or self.spec.head == "global" or self.standardise is not None:
            logits = self.logits(features).unsqueeze(1)
        else:
            window = [side if size >= side else int(size) for size in features.shape[3:]]
            places = F.avg_pool2d(features.mean(2), window, stride=1).flatten(2).mT
            logits = self.head(self.neck(places))  # (B, places, classes)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if self.spec.head == "window_logits":
            logits = logits.mean(1, keepdim=True)
        return (logits.sigmoid() if self.spec.multi_label else logits.softmax(-1)).mean(1)

    def _layers_and_blocks(self) -> list[str]:
        """The names of the modules that take turns."""
        order = ["brighten"] if self.spec.clip.brighten else []
        ends = {
            site: self._end_of(site) for site in sorted(self.spec.blocks, key=len, reverse=True)
        }
        for layer in self.spec.backbone.layers:
            order += [layer, *(f"{site}.{CHILD}" for site, end in ends.items() if end == layer)]
        return order

    def _end_of(self, site: str) -> str | None:
        """The layer with which a module ends. A module that lies within a layer has none."""
        backwards = reversed(self.spec.backbone.layers)
        return next((name for name in backwards if f"{name}.".startswith(f"{site}.")), None)

    def _last_layer_of(self, site: str) -> nn.Module | None:
        return self.get_submodule(end) if (end := self._end_of(site)) else None

    def _probe(self, sites: list[str]) -> dict[str, int]:
        """The channels after modules that do not declare them."""
        if not sites:
            return {}
        backbone = self.spec.backbone
        frames = backbone.fixed_frames or 4
        side = backbone.fixed_side or 32
        watched = {site: self._end_of(site) or site for site in sites}
        example = self.head.weight.new_zeros(1, 3, frames, side, side)
        outputs = site_outputs(self, list(set(watched.values())), example)
        return {site: outputs[name].shape[1] for site, name in watched.items()}


def _moments(frames: Tensor) -> Tensor:
    """The mean, the deviation and the trend over time of features (B, T, C), as (B, 3 C)."""
    frames = frames.to(torch.promote_types(frames.dtype, torch.float32))
    changes = frames - (mean := frames.mean(1, keepdim=True))
    times = torch.linspace(-1, 1, frames.shape[1], device=frames.device)[:, None]
    deviation = (changes.square().mean(1) + 1e-6).sqrt()
    return torch.cat([mean[:, 0], deviation, (changes * times).mean(1)], dim=1)
