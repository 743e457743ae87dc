"""Test views: each video is decoded once, and each frame that its clips share is kept once."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nlvideo.clips import Clip, Views
from nlvideo.data.sampling import Numbers, Part, clip_frames, even_places, viewed_window
from nlvideo.video.picture import Window
from nlvideo.video.read import Request, read
from nlvideo.video.timeline import Source, Timeline


class ViewPlan(NamedTuple):
    """Which frames and pixels of a video are scored."""

    numbers: Numbers  # (F,) the distinct frames, rising
    clips: Numbers  # (K, T) places in `numbers`; clips that coincide stand once
    weights: NDArray[np.float64]  # (K,) each clip's share of the score
    window: Window


def plan_views(timeline: Timeline, part: Part, clip: Clip, views: Views) -> ViewPlan:
    count = views.clips_in(part.seconds, clip)
    every_clip = clip_frames(timeline, part, clip, even_places(clip, count))
    distinct, repeats = np.unique(every_clip, axis=0, return_counts=True)
    numbers, places = np.unique(distinct, return_inverse=True)
    window = viewed_window(timeline.display, clip, views)
    return ViewPlan(numbers, places.reshape(distinct.shape), repeats / count, window)


def read_views(source: Source, plan: ViewPlan) -> Tensor:
    """The plan's distinct frames, as uint8 (F, H, W, 3)."""
    return torch.from_numpy(read(source, [Request(plan.numbers.tolist(), plan.window)])[0])
