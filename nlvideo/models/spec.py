"""Everything about a model but its weights."""

from dataclasses import dataclass, field
from typing import Literal

from nlvideo.clips import Clip, Views
from nlvideo.errors import some
from nlvideo.models.architectures import Architecture
from nlvideo.nn.block import BlockOptions

# How a test view that is larger than the training crop is scored: probabilities or logits
# averaged over the places of a sliding window, or one pool over the whole view.
Head = Literal["window", "window_logits", "global"]


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    name: str
    architecture: Architecture | None  # None for pytorchvideo's models, which `name` picks
    blocks: dict[str, BlockOptions] = field(default_factory=dict)  # by the module each follows
    classes: tuple[str, ...] = ("0",)
    multi_label: bool = False
    head: Head = "window"
    clip: Clip = field(default_factory=Clip)
    views: Views = field(default_factory=Views)

    def describe(self) -> dict[str, str]:
        clip = self.clip
        blocks = {
            site: ", ".join(f"{key}={value}" for key, value in vars(block).items() if key != "init")
            for site, block in self.blocks.items()
        }
        return {
            "model": self.name,
            "stem": self.architecture.stem if self.architecture else "its own",
            **({f"block {site}": text for site, text in blocks.items()} or {"blocks": "none"}),
            "clip": f"{clip.frames} frames, stride {clip.stride} at {clip.fps:g} fps",
            "input": f"RGB from 0 to 1, mean {clip.mean}, std {clip.std}",
            "test": f"{self.views.describe(clip)}; head {self.head}",
            "classes": f"{len(self.classes)}: {some(self.classes, 3)}",
        }
