"""Test views: each video is decoded once, and each frame that its clips share is kept once."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nlvideo.clips import Clip, Views
from nlvideo.data.records import Video
from nlvideo.data.sampling import clip_frames, even_places, frame_range, viewed_window
from nlvideo.errors import VideoError
from nlvideo.video.index import Index
from nlvideo.video.read import Request, read


class Decoded(NamedTuple):
    frames: Tensor  # uint8 (F, H, W, 3)
    clips: Tensor  # (K, T) rows of `frames`; clips that coincide, as in a short video, stand once
    shares: Tensor  # (K,) each clip's share of the score
    seconds: Tensor  # (F,) when each frame is shown


def read_views(root: Path, video: Video, clip: Clip, views: Views) -> Decoded:
    path, planned = root / video.name, []

    def plan(index: Index) -> list[Request]:
        bounds = frame_range(path, index, video)
        numbers = clip_frames(index, bounds, clip, even_places(clip, views.clips))
        distinct, counts = np.unique(numbers, axis=0, return_counts=True)
        wanted, rows = np.unique(distinct, return_inverse=True)
        shares = (counts / views.clips).astype(np.float32)
        planned.extend([rows.reshape(distinct.shape), shares, index.times[wanted]])
        return [Request(wanted.tolist(), viewed_window(index.display, clip, views))]

    (frames,) = read(path, plan)
    return Decoded(*map(torch.from_numpy, (frames, *planned)))


@dataclass(frozen=True)
class ViewReader:
    """Reads groups of videos in the loader's workers. One that fails becomes its cause."""

    root: Path
    videos: Sequence[Video]
    clip: Clip
    views: Views

    def __getitem__(self, numbers: range) -> list[Decoded | str]:
        return [self._read(self.videos[number]) for number in numbers]

    def _read(self, video: Video) -> Decoded | str:
        if video.missing:
            return "it is missing"
        try:
            return read_views(self.root, video, self.clip, self.views)
        except VideoError as error:
            return error.cause
