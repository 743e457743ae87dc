"""How a video becomes a network's input. Weights files and loaders share these records."""

from dataclasses import dataclass
from typing import Literal

from nlvideo.errors import UserError, require_range

MAX_SIDE = 8192  # pixels


@dataclass(frozen=True, kw_only=True)
class Clip:
    frames: int = 8
    stride: int = 8  # in frames at `fps`, whatever the file's rate
    fps: float = 30.0
    sampling: Literal["dense", "segments"] = "dense"
    crop: int = 224  # pixels
    short_side: int | None = None  # pixels, before cropping; by default 8/7 of the crop
    jitter: float = 1.25  # training draws the short side up to this many times longer
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)

    def __post_init__(self) -> None:
        require_range("clip.frames", self.frames, 1, 1024)
        require_range("clip.stride", self.stride, 1)
        require_range("clip.fps", self.fps, 0.001)
        require_range("clip.crop", self.crop, 8, 2048)
        require_range("clip.short_side", self.scale, self.crop, MAX_SIDE // 2)
        require_range("clip.jitter", self.jitter, 1, 2)
        require_range("clip.std", min(self.std), 0.001)

    @property
    def scale(self) -> int:
        """The short side that frames are resized to."""
        return round(self.crop * 8 / 7) if self.short_side is None else self.short_side

    @property
    def span(self) -> float:
        """Seconds from a dense clip's first frame to its last."""
        return (self.frames - 1) * self.stride / self.fps


@dataclass(frozen=True, kw_only=True)
class Views:
    """The test protocol: which clips and crops of a video are scored."""

    clips: int = 10
    crops: Literal["full", 3, 1] = "full"
    short_side: int | None = None  # pixels; by default the clip's

    def __post_init__(self) -> None:
        require_range("test.clips", self.clips, 1, 1000)

    def scale(self, clip: Clip) -> int:
        if self.short_side is None:
            return clip.scale
        if not clip.crop <= self.short_side <= MAX_SIDE // 2:
            raise UserError(
                f"test.short_side={self.short_side} does not fit the crop; "
                f"use {clip.crop} to {MAX_SIDE // 2}."
            )
        return self.short_side

    def describe(self, clip: Clip) -> str:
        side = self.scale(clip)
        crops = {
            "full": "whole frames",
            3: f"3 crops of {side} px",
            1: f"a centre crop of {clip.crop} px",
        }
        return f"{self.clips} clip{'s' * (self.clips > 1)}, {crops[self.crops]}, short side {side}"


VALIDATION = Views(clips=1, crops=1)
