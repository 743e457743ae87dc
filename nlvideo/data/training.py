"""Training clips. A clip is a function of (seed, epoch, position) alone, which is why a resumed
run equals an unbroken one, and why the number of workers or devices does not change the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from nlvideo.clips import Clip
from nlvideo.data.records import Dataset, Video, VideoList
from nlvideo.data.sampling import clip_frames, frame_range, training_window
from nlvideo.errors import VideoError
from nlvideo.video.index import Index
from nlvideo.video.read import Request, read

_ORDER, _CLIP, _REPLACEMENT = range(3)  # separate streams of random numbers
_ATTEMPTS = 100  # videos tried in place of a damaged one


class Draw(NamedTuple):
    epoch: int
    position: int
    video: int


class Batch(NamedTuple):
    frames: Tensor  # uint8 (B, T, H, W, 3); empty if no readable video was found
    targets: Tensor  # (B, classes), 1 for each label
    failures: dict[str, str]  # causes, by the names of videos that were replaced


@dataclass(frozen=True, kw_only=True)
class Order:
    """Which video fills each position of each epoch. The last batch is filled from the start."""

    videos: VideoList
    seed: int
    batch_size: int
    repeats: int = 1  # neighbouring positions that share one video, and one decode
    balanced: bool = False

    @property
    def steps_per_epoch(self) -> int:
        return -(-len(self.videos) // self.batch_size)

    def batches(self, steps: range, shares: Sequence[range]) -> Iterator[list[Draw]]:
        """For each step, the draws of each share of its batch."""
        chances = self._chances() if self.balanced else None
        for epoch, epoch_steps in groupby(steps, lambda step: step // self.steps_per_epoch):
            random, count = np.random.default_rng([self.seed, _ORDER, epoch]), len(self.videos)
            order = random.choice(count, count, replace=self.balanced, p=chances)
            for step in epoch_steps:
                first = step % self.steps_per_epoch * self.batch_size
                for share in shares:
                    positions = (first + offset for offset in share)
                    yield [Draw(epoch, p, int(order[p // self.repeats % count])) for p in positions]

    def _chances(self) -> np.ndarray:
        """Each video is drawn in inverse proportion to the size of its rarest class."""
        counts, total = self.videos.counts, len(self.videos)
        sizes = [min((counts[c] for c in video.labels), default=total) for video in self.videos]
        weights = 1 / np.array(sizes)
        return weights / weights.sum()


class TrainingClips:
    """Turns the draws of one forward pass into a `Batch`; runs in the loader's workers."""

    def __init__(self, dataset: Dataset, clip: Clip, *, seed: int, flip: bool) -> None:
        self._root, self._videos = dataset.root, dataset.splits["train"]
        self._numbers = {name: number for number, name in enumerate(dataset.classes)}
        self._mirrored, self._clip, self._seed, self._flip = dataset.mirrored, clip, seed, flip
        self._failed: dict[str, str] = {}  # never tried twice, since a read may wait a minute

    def __getitem__(self, draws: list[Draw]) -> Batch:
        samples: list[tuple[Tensor, Tensor]] = []
        failures: dict[str, str] = {}
        for _, sharing in groupby(draws, lambda draw: draw.video):
            if not (clips := self._clips_or_replacements(list(sharing), failures)):
                return Batch(torch.empty(0), torch.empty(0), failures)
            samples += clips
        frames, targets = default_collate(samples)  # straight into shared memory
        return Batch(frames, targets, failures)

    def _clips_or_replacements(
        self, draws: list[Draw], failures: dict[str, str]
    ) -> list[tuple[Tensor, Tensor]]:
        if clips := self._clips(draws[0].video, draws, failures):
            return clips
        for draw in draws:
            count = len(self._videos)
            others = self._random(_REPLACEMENT, draw).choice(count, min(count, _ATTEMPTS), False)
            tries = (self._clips(int(other), [draw], failures) for other in others)
            if not (replacement := next(filter(None, tries), None)):
                return []
            clips += replacement
        return clips

    def _clips(
        self, number: int, draws: list[Draw], failures: dict[str, str]
    ) -> list[tuple[Tensor, Tensor]]:
        video = self._videos[number]
        if video.title not in self._failed:
            try:
                return self._read(video, [self._random(_CLIP, draw) for draw in draws])
            except VideoError as error:
                self._failed[video.title] = error.cause
        failures[video.title] = self._failed[video.title]
        return []

    def _read(
        self, video: Video, randoms: list[np.random.Generator]
    ) -> list[tuple[Tensor, Tensor]]:
        path, clip, spans = self._root / video.name, self._clip, []

        def plan(index: Index) -> list[Request]:
            requests, bounds = [], frame_range(path, index, video)
            for random in randoms:
                (numbers,) = clip_frames(index, bounds, clip, random.random((1, clip.frames)))
                spans.append(index.times[numbers[[0, -1]]].tolist())
                window = training_window(index.display, clip, random)
                requests.append(Request(numbers.tolist(), window))
            return requests

        samples = []
        for pixels, random, span in zip(read(path, plan), randoms, spans, strict=True):
            frames, flipped = torch.from_numpy(pixels), self._flip and random.random() < 0.5
            samples.append(
                (frames.flip(2) if flipped else frames, self._target(video, span, flipped))
            )
        return samples

    def _target(self, video: Video, span: list[float], flipped: bool) -> Tensor:
        target = np.zeros(len(self._numbers), np.float32)
        for i, label in enumerate(video.labels):
            if not video.spans or (video.spans[i][0] <= span[1] and span[0] <= video.spans[i][1]):
                target[self._numbers[self._mirrored.get(label, label) if flipped else label]] = 1
        return torch.from_numpy(target)

    def _random(self, stream: int, draw: Draw) -> np.random.Generator:
        return np.random.default_rng([self._seed, stream, draw.epoch, draw.position])
