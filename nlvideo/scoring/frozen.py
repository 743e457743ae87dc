"""A model's frozen first layers, with the store that lets them run once for each clip."""

import hashlib
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import NamedTuple

import torch
from torch import Tensor

import nlvideo
from nlvideo.data.store import Store
from nlvideo.devices.memory import upload
from nlvideo.devices.precision import autocast
from nlvideo.devices.tuning import map_on_single_cores
from nlvideo.digests import digest_of
from nlvideo.models.classifier import Classifier
from nlvideo.models.inference import for_inference
from nlvideo.nn.block import NonLocalBlock

_LIBRARIES = "av", "pillow", "timm", "torch", "torchvision", "transformers"


class Wanted(NamedTuple):
    key: str
    content: Tensor  # uint8 frames (T, H, W, 3), or the activations that the store had for them
    prepare: Callable[[Tensor], Tensor] = lambda frames: frames


class FrozenLayers:
    def __init__(
        self, model: Classifier, turns: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        """`turns` is how many of `model.order` are frozen."""
        self.turns, self._model, self._device, self._dtype = turns, model, device, dtype
        self._network: Classifier | None = None
        self.store = Store(self._digest())

    def activations(self, clips: Sequence[Wanted]) -> list[Tensor]:
        """For each clip (1, C, T, H, W): what the store has, or else what the layers give."""
        stored = [
            c.content if c.content.is_floating_point() else self.store.get(c.key) for c in clips
        ]
        missing = {
            clip.key: clip for clip, found in zip(clips, stored, strict=True) if found is None
        }
        fresh = dict(zip(missing, self._compute_all(list(missing.values())), strict=True))
        for key, activations in fresh.items():
            self.store.put(key, activations)
        found = [fresh[c.key] if x is None else x for c, x in zip(clips, stored, strict=True)]
        return [x.permute(0, 4, 1, 2, 3) for x in upload(found, self._device)]

    def _compute_all(self, clips: list[Wanted]) -> list[Tensor]:
        """One clip at a time, so that its bits do not depend on what else was missing."""
        if not clips:
            return []
        self._network = self._network or for_inference(self._model, self._device, self._dtype)
        if self._device.type == "cpu":
            return map_on_single_cores(self._compute, clips)
        return list(map(self._compute, clips))

    @torch.no_grad()
    def _compute(self, clip: Wanted) -> Tensor:
        assert self._network
        frames = clip.prepare(upload([clip.content], self._device)[0])
        with autocast(self._device, self._dtype):
            x = self._network.features(self._network.normalise(frames[None]), 0, self.turns)
        return x.permute(0, 2, 3, 4, 1).contiguous()

    def _digest(self) -> str:
        """Of everything but the clip that the activations depend on, down to their last bit."""
        model = self._model
        turns = self._model.order[: self.turns]
        weights = hashlib.sha256()
        modules = [module for turn in turns for module in model.modules_of(turn)]
        for module in modules:
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                weights.update(tensor.detach().cpu().contiguous().numpy().data)
        if self._device.type == "cuda":
            hardware: object = torch.cuda.get_device_name(self._device)
        else:
            hardware = sorted(torch.cpu.get_capabilities().items())
        return digest_of(
            weights.hexdigest(),
            (model.spec.backbone, turns, model.spec.clip.mean, model.spec.clip.std),
            [module.options for module in modules if isinstance(module, NonLocalBlock)],
            (self._dtype, hardware, nlvideo.__version__, [version(name) for name in _LIBRARIES]),
            size=16,
        )


def frozen_turns(model: Classifier) -> int:
    """How many of `model.order` give the same for a clip throughout the run."""
    for count, turn in enumerate(model.order):
        for module in model.modules_of(turn):
            learns = any(parameter.requires_grad for parameter in module.parameters(recurse=False))
            # A user's function can be edited between two runs, and no digest would show it.
            is_users = isinstance(module, NonLocalBlock) and not module.pairwise.is_built_in()
            if learns or is_users:
                return count if _has_weights(model, count) else 0
    return len(model.order)


def _has_weights(model: Classifier, turns: int) -> bool:
    return any(list(model.get_submodule(turn).parameters()) for turn in model.order[:turns])
