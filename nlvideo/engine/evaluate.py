"""Score videos: each exactly once, whatever the number of ranks."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nlvideo.clips import Clip, Views
from nlvideo.data.loader import load, require_shared_memory
from nlvideo.data.records import Video
from nlvideo.data.sampling import crop_slices
from nlvideo.data.testing import Decoded, ViewReader
from nlvideo.engine.device import Precision, autocast, compute_dtype, upload
from nlvideo.engine.signals import StopRequest
from nlvideo.engine.world import World
from nlvideo.errors import Stopped
from nlvideo.events import Job, Progress
from nlvideo.models.classifier import Classifier
from nlvideo.models.norms import folded

Floats = NDArray[np.float32]
# Pixels in a forward pass, or one view if that is more. A CPU is fastest within its caches.
_CHUNK_PIXELS = {"cuda": 12_000_000, "cpu": 800_000}


class Scored(NamedTuple):
    """Means over a video's views."""

    probabilities: Floats
    features: Floats


class Scorer:
    def __init__(
        self,
        model: Classifier,
        views: Views,
        world: World,
        precision: Precision,
        workers: int | None,
    ) -> None:
        self.model, self.views, self.world = folded(model).to(world.device), views, world
        self._dtype, self._workers = compute_dtype(precision, world.device), world.workers(workers)
        self._chunk = _CHUNK_PIXELS[world.device.type]

    def each(self, root: Path, videos: Sequence[Video]) -> Generator[tuple[int, Scored | str]]:
        """This rank's videos, by number, with their scores or the cause of their failure."""
        clip, world = self.model.spec.clip, self.world
        size = self._group_size()
        groups = [range(i, min(i + size, len(videos))) for i in range(0, len(videos), size)]
        groups = groups[world.rank :: world.size]
        workers = min(self._workers, max(len(groups) - 1, 0))
        require_shared_memory(size * video_bytes(clip, self.views), workers * world.local_size)
        reader = ViewReader(root, videos, clip, self.views)
        with closing(
            load(reader, groups, workers=workers, pin=world.device.type == "cuda")
        ) as read:
            for numbers, results in zip(groups, read, strict=True):
                scores = iter(self.score([r for r in results if not isinstance(r, str)]))
                for number, result in zip(numbers, results, strict=True):
                    yield number, result if isinstance(result, str) else next(scores)

    @torch.inference_mode()
    def score(self, videos: Sequence[Decoded]) -> list[Scored]:
        model, device, classes = self.model, self.world.device, len(self.model.classes)
        rows, shares = [], []
        # cuDNN would tune itself anew for each shape of whole frame.
        tuning, torch.backends.cudnn.benchmark = (
            torch.backends.cudnn.benchmark,
            self.views.crops != "full",
        )
        for shape, views in groupby(self._views(videos), lambda view: view[0].shape):
            while chunk := list(islice(views, max(self._chunk // math.prod(shape[:3]), 1))):
                with autocast(device, self._dtype):
                    maps = model.features(model.normalise(torch.stack([view for view, _ in chunk])))
                maps = maps.float()
                rows.append(torch.cat([model.score(maps), maps.mean((2, 3, 4))], 1))
                shares += [share for _, share in chunk]
        torch.backends.cudnn.benchmark = tuning
        means = np.zeros((len(videos), rows[0].shape[1] if rows else 0), np.float32)
        for row, (video, share) in zip(
            torch.cat(rows).cpu().numpy() if rows else (), shares, strict=True
        ):
            means[video] += share * row
        return [Scored(mean[:classes], mean[classes:]) for mean in means]

    def _views(self, videos: Sequence[Decoded]) -> Iterator[tuple[Tensor, tuple[int, float]]]:
        """Each view (T, H, W, 3), with its video and its share of that video's score."""
        for number, video in enumerate(videos):
            frames, clips = (upload(t, self.world.device) for t in (video.frames, video.clips))
            crops = crop_slices(frames.shape[1], frames.shape[2], self.views)
            for rows, share in zip(clips, video.shares.tolist(), strict=True):
                clip = frames.index_select(0, rows)
                for height, width in crops:
                    yield clip[:, height, width], (number, share / len(crops))

    def _group_size(self) -> int:
        """Videos that share a forward pass. It ignores the ranks, so that scores do too."""
        clip = self.model.spec.clip
        pixels = self.views.clips * clip.frames * clip.crop**2
        return min(max(self._chunk // pixels, 1), 16) if self.views.crops == 1 else 1


def video_bytes(clip: Clip, views: Views) -> int:
    """The size of a 16:9 video's decoded views."""
    area = clip.crop**2 if views.crops == 1 else views.scale(clip) ** 2 * 16 // 9
    return 3 * area * views.clips * clip.frames


def evaluate(
    scorer: Scorer, root: Path, videos: Sequence[Video], task: str, stop: StopRequest
) -> Job[tuple[Floats, dict[int, str]]]:
    """Probabilities (videos, classes), and the causes of failure; a failed video's row is NaN."""
    mine: dict[int, Floats | str] = {}
    with closing(scorer.each(root, videos)) as results:
        for number, result in results:
            mine[number] = result if isinstance(result, str) else result.probabilities.copy()
            yield Progress(task, number + 1, len(videos))
            if stop.signal:
                break
    if stopping := scorer.world.largest(stop.signal)[0]:
        raise Stopped(stopping)
    outcomes = sorted(item for rank in scorer.world.gather(mine) for item in rank.items())
    assert [number for number, _ in outcomes] == list(range(len(videos)))
    probabilities = np.full((len(videos), len(scorer.model.classes)), np.nan, np.float32)
    for number, outcome in outcomes:
        if not isinstance(outcome, str):
            probabilities[number] = outcome
    return probabilities, {n: outcome for n, outcome in outcomes if isinstance(outcome, str)}
