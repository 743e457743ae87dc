"""From a loader's batch to what the network trains on. All of this runs on the device."""

import math
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from nlvideo.data.training_clips import Batch
from nlvideo.devices.memory import upload
from nlvideo.devices.tuning import seeded
from nlvideo.models.classifier import Classifier
from nlvideo.scoring.frozen import FrozenLayers, Wanted
from nlvideo.training.config import Training

_COLOUR_RANGE, _GAMMA_RANGE = 0.3, 0.4  # factors of 1 ± 0.3, and gammas of exp(± 0.4)


class Inputs:
    def __init__(
        self, model: Classifier, config: Training, device: torch.device, frozen: FrozenLayers | None
    ) -> None:
        self._model, self._config, self._device, self._frozen = model, config, device, frozen
        self.turn = frozen.turns if frozen else 0  # of the model's order, at which they enter

    def clips(self, batch: Batch) -> Tensor:
        """(B, C, T, H, W): normalised clips, or the activations of the frozen layers."""
        kind, samples = self._config.augment, batch.samples
        if self._frozen:
            wanted = [Wanted(s.key, s.content, partial(augmented, kind, s.seed)) for s in samples]
            return torch.cat(self._frozen.activations(wanted))
        frames = upload([sample.content for sample in samples], self._device)
        frames = [augmented(kind, s.seed, clip) for s, clip in zip(samples, frames, strict=True)]
        return self._model.normalise(torch.stack(frames))

    def mixed(self, clips: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if not self._config.mixup and not self._config.cutmix:
            return clips, targets
        from torchvision import tv_tensors  # slow to import
        from torchvision.transforms import v2

        kinds = (v2.MixUp, self._config.mixup), (v2.CutMix, self._config.cutmix)
        mix = v2.RandomChoice([kind(alpha=alpha) for kind, alpha in kinds if alpha])
        videos, targets = mix(tv_tensors.Video(clips.transpose(1, 2)), targets)
        return videos.as_subclass(Tensor).transpose(1, 2), targets


def augmented(kind: str, seed: int, frames: Tensor) -> Tensor:
    """uint8 (T, H, W, 3), with one random change for all of its frames."""
    if kind == "none":
        return frames
    change = _augmentation(kind)
    with seeded(seed):
        return change(frames.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


@cache
def _augmentation(kind: str) -> Callable[[Tensor], Tensor]:
    from torchvision.transforms import v2

    if kind == "randaugment":
        return v2.RandAugment(interpolation=v2.InterpolationMode.BILINEAR)
    jitter = v2.ColorJitter(*[_COLOUR_RANGE] * 3)

    def colour(frames: Tensor) -> Tensor:
        gamma = math.exp(_GAMMA_RANGE * (2 * float(torch.rand(())) - 1))
        changed = v2.functional.adjust_gamma(jitter(frames / 255), gamma)
        return changed.mul_(255).round_().byte()

    return colour
