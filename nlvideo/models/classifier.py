"""What every backbone shares: input scaling, the training head and the test head."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from nlvideo.errors import UserError
from nlvideo.models.spec import ModelSpec


class Classifier(nn.Module):
    """Normalised clips (B, 3, T, H, W) to logits (B, classes)."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: ModelSpec, features: int) -> None:
        super().__init__()
        self.spec = spec
        self.recompute = False  # activation checkpointing
        self.neck: nn.Module = nn.Identity()  # between the pool and the classifier
        self.dropout = nn.Dropout(0.5)
        self.head = nn.Linear(features, len(spec.classes))
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.zeros_(self.head.bias)
        self.register_buffer("mean", 255.0 * torch.tensor(spec.clip.mean), persistent=False)
        self.register_buffer("std", 255.0 * torch.tensor(spec.clip.std), persistent=False)

    @property
    def classes(self) -> list[str]:
        return list(self.spec.classes)

    def layers(self) -> Iterable[nn.Module]:
        """The backbone, in the pieces that are recomputed one at a time."""
        raise NotImplementedError

    def window(self) -> int:
        """The side of the training crop's feature map."""
        return -(-self.spec.clip.crop // 32)

    def grid(self, site: str) -> tuple[list[float], list[float]] | None:
        """Where in the clip (t, y, x) a site's first cell is centred, and the step to the next."""
        return None

    def normalise(self, frames: Tensor) -> Tensor:
        """uint8 RGB (B, T, H, W, 3) to the network's input, in channels-last memory."""
        return (frames - self.mean).div_(self.std).permute(0, 4, 1, 2, 3)

    def features(self, clips: Tensor) -> Tensor:
        if clips.ndim != 5 or clips.shape[1] != 3:
            raise UserError(
                f"The model takes clips of shape (B, 3, T, H, W), not {tuple(clips.shape)}. "
                "model.normalise makes them from frames of shape (B, T, H, W, 3)."
            )
        x = clips.contiguous(memory_format=torch.channels_last_3d)
        for layer in self.layers():
            recompute = self.recompute and torch.is_grad_enabled()
            x = checkpoint(layer, x, use_reentrant=False) if recompute else layer(x)
        return x

    def forward(self, clips: Tensor) -> Tensor:
        # Pooling the channels-last view keeps the gradient channels-last too.
        pooled = self.features(clips).permute(0, 2, 3, 4, 1).mean((1, 2, 3))
        return self.head(self.dropout(self.neck(pooled)))

    def probabilities(self, clips: Tensor) -> Tensor:
        """The test head, for views of any size: (B, classes)."""
        return self.score(self.features(clips))

    def score(self, features: Tensor) -> Tensor:
        maps = features.mean(2)
        height, width = maps.shape[2:]
        if self.spec.head != "global":
            height, width = min(height, self.window()), min(width, self.window())
        places = F.avg_pool2d(maps, (height, width), stride=1).flatten(2).mT
        logits = self.head(self.neck(places))  # (B, places, classes)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if self.spec.head == "window_logits":
            logits = logits.mean(1, keepdim=True)
        return (logits.sigmoid() if self.spec.multi_label else logits.softmax(-1)).mean(1)
