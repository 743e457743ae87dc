"""Which video fills each position of each epoch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nlvideo.data.records import VideoList

# Separate streams of random numbers.
ORDER, CLIP, REPLACEMENT, VIEW = range(4)


class Draw(NamedTuple):
    epoch: int
    position: int
    video: int


@dataclass(frozen=True, kw_only=True)
class Order:
    """An epoch's last batch is filled up from the epoch's start."""

    videos: VideoList
    seed: int
    batch_size: int
    repeats: int = 1  # neighbouring positions that share one video, and one decode
    balanced: bool = False

    @property
    def steps_per_epoch(self) -> int:
        return -(-len(self.videos) // self.batch_size)

    def draws(self, steps: range, passes: Sequence[range]) -> Iterator[tuple[int, list[Draw]]]:
        """For each step, the draws of each of its forward passes, with the step's number."""
        chances = self._chances() if self.balanced else None
        count = len(self.videos)
        for epoch, epoch_steps in groupby(steps, lambda step: step // self.steps_per_epoch):
            random = np.random.default_rng([self.seed, ORDER, epoch])
            order = random.choice(count, count, replace=self.balanced, p=chances)
            for step in epoch_steps:
                first = step % self.steps_per_epoch * self.batch_size
                for offsets in passes:
                    positions = range(first + offsets.start, first + offsets.stop)
                    videos = order[np.array(positions) // self.repeats % count].tolist()
                    yield step, [Draw(epoch, *pair) for pair in zip(positions, videos, strict=True)]

    def _chances(self) -> np.ndarray:
        """Each video is drawn in inverse proportion to the size of its rarest class."""
        videos, counts = self.videos, self.videos.counts
        rarest = [min(map(counts.__getitem__, s), default=len(videos)) for s in videos.label_sets]
        weights = 1 / np.array(rarest)[videos.label_numbers]
        return weights / weights.sum()
