"""How a video becomes a network's input. Weights files and loaders share these records."""

import math
from dataclasses import dataclass
from typing import Literal

from nlvideo.errors import UserError, counted, require_range

MAX_SIDE = 8192  # pixels
MAX_CLIP_PIXELS = 1 << 28  # 128 frames of 1448 x 1448
MAX_AUTO_CLIPS = 10
Crops = Literal["full", 3, 1]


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
    brighten: bool = False  # raise the gamma of dark frames

    def __post_init__(self) -> None:
        require_range("clip.frames", self.frames, 1, 1024)
        require_range("clip.stride", self.stride, 1, 1_000_000)
        require_range("clip.fps", self.fps, 0.001, 1_000_000)
        require_range("clip.crop", self.crop, 8, 2048)
        require_range("clip.short_side", self.scaled_side, self.crop, MAX_SIDE // 2)
        require_range("clip.jitter", self.jitter, 1, 2)
        require_range("clip.std", min(self.std), 0.001)
        if self.pixels > MAX_CLIP_PIXELS:
            raise UserError(
                f"clip.frames={self.frames} and clip.crop={self.crop} make a clip of "
                f"{self.pixels:,} pixels, and the limit is {MAX_CLIP_PIXELS:,}. Lower either."
            )

    @property
    def scaled_side(self) -> int:
        """The short side that frames are resized to, in pixels."""
        return round(self.crop * 8 / 7) if self.short_side is None else self.short_side

    @property
    def pixels(self) -> int:
        return self.frames * self.crop**2

    @property
    def span(self) -> float:
        """Seconds from a dense clip's first frame to its last."""
        return (self.frames - 1) * self.stride / self.fps

    @property
    def seconds(self) -> float:
        """How much of a video one dense clip covers."""
        return self.frames * self.stride / self.fps


@dataclass(frozen=True, kw_only=True)
class Views:
    """The test protocol: which clips and crops of a video are scored."""

    clips: int | Literal["auto"] = 10
    crops: Crops = "full"
    short_side: int | None = None  # pixels; by default the clip's

    def __post_init__(self) -> None:
        if self.clips != "auto":
            require_range("test.clips", self.clips, 1, 1000)

    @property
    def most_clips(self) -> int:
        return MAX_AUTO_CLIPS if self.clips == "auto" else self.clips

    def clips_in(self, seconds: float, clip: Clip) -> int:
        """How many clips a video of this length gets."""
        if self.clips != "auto":
            return self.clips
        if clip.sampling == "segments":  # one such clip covers any video
            return 1
        return min(max(math.ceil(seconds / clip.seconds - 1e-3), 1), MAX_AUTO_CLIPS)

    def scaled_side(self, clip: Clip) -> int:
        if self.short_side is None:
            return clip.scaled_side
        if not clip.crop <= self.short_side <= MAX_SIDE // 2:
            raise UserError(
                f"test.short_side={self.short_side} does not fit the crop; "
                f"use {clip.crop} to {MAX_SIDE // 2}."
            )
        return self.short_side

    def describe(self, clip: Clip) -> str:
        side = self.scaled_side(clip)
        clips = (
            "clips that cover the video" if self.clips == "auto" else counted(self.clips, "clip")
        )
        crops = {
            "full": "whole frames",
            3: f"3 crops of {side} px",
            1: f"a centre crop of {clip.crop} px",
        }
        return f"{clips}, {crops[self.crops]}, short side {side}"


VALIDATION = Views(clips=1, crops=1)
