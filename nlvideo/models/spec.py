"""Everything about a model except its weights."""

from dataclasses import dataclass, field, replace
from typing import Literal

from nlvideo.clips import Clip, Views
from nlvideo.errors import UserError, first_few
from nlvideo.models.backbone import Backbone
from nlvideo.nn.block import BlockOptions

# How a test view that is larger than the training crop is scored: probabilities or logits
# averaged over the places of a sliding window, or one pool over the whole view.
Head = Literal["window", "window_logits", "global"]
# What the classifier sees: the features' mean, or their mean, their deviation and their trend over
# time, each standardised.
Readout = Literal["mean", "moments"]


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    backbone: Backbone
    blocks: dict[str, BlockOptions] = field(default_factory=dict)  # by the module each follows
    classes: tuple[str, ...] = ("0",)
    multi_label: bool = False
    head: Head = "window"
    readout: Readout = "mean"
    clip: Clip = field(default_factory=Clip)
    views: Views = field(default_factory=Views)

    def __post_init__(self) -> None:
        fixed = {"frames": self.backbone.fixed_frames, "crop": self.backbone.fixed_side}
        for key, wanted in fixed.items():
            if wanted not in (None, value := getattr(self.clip, key)):
                raise UserError(f"clip.{key}={value} does not fit {self.name}. Use {wanted}.")
        self.fitted(self.views)

    @property
    def name(self) -> str:
        return self.backbone.name

    def fitted(self, views: Views) -> Views:
        """The views as this model can take them."""
        side = self.backbone.fixed_side
        views.scaled_side(self.clip)
        if side is None or views.crops == 1:
            return views
        if views.crops == "full" or views.short_side not in (None, side):
            raise UserError(
                f"{self.name} takes only squares of {side} px, so it cannot be tested on "
                f"{views.describe(self.clip)}. Use 1 or 3 crops, and for 3 no test.short_side."
            )
        return replace(views, short_side=side)

    def describe(self) -> dict[str, str]:
        clip = self.clip
        blocks = {
            f"block {site}": ", ".join(f"{k}={v}" for k, v in vars(block).items() if k != "init")
            for site, block in self.blocks.items()
        }
        spacing = f"stride {clip.stride} at {clip.fps:g} fps"
        if clip.sampling == "segments":
            spacing = "spread over the video"
        return {
            "model": self.name,
            "stem": self.backbone.stem_name or "its own",
            **(blocks or {"blocks": "none"}),
            "clip": f"{clip.frames} frames, {spacing}, crop {clip.crop}",
            "input": f"RGB from 0 to 1, mean {clip.mean}, std {clip.std}",
            "test": f"{self.views.describe(clip)}; head {self.head}",
            "outputs": "sigmoid, for several labels" if self.multi_label else "softmax",
            "classes": f"{len(self.classes)}: {first_few(self.classes, 3)}",
        }
