"""Training clips.

A clip is a function of (seed, epoch, position) alone. That is why a resumed run equals an unbroken
one, and why the number of workers or devices does not change the data.
"""

from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nlvideo.clips import Clip
from nlvideo.data.order import CLIP, REPLACEMENT, VIEW, Draw
from nlvideo.data.records import Dataset, Video
from nlvideo.data.sampling import clip_frames, part_of, training_window
from nlvideo.data.store import Store, content_digest
from nlvideo.errors import VideoError
from nlvideo.video.read import Request, read
from nlvideo.video.timeline import Source

_ATTEMPTS = 100  # videos tried in place of a damaged one


class Sample(NamedTuple):
    content: Tensor  # uint8 frames (T, H, W, 3), or the activations that the store had for them
    classes: list[int]
    seed: int = 0  # for augmentation on the device
    key: str = ""  # its name in the store, if there is one


@dataclass
class Batch:
    samples: list[Sample] = field(default_factory=list)  # none if no readable video was found
    targets: Tensor = field(default_factory=lambda: torch.empty(0))  # (B, classes), 1 for a label
    failures: dict[str, str] = field(default_factory=dict)  # causes, by the titles of videos
    flaws: dict[str, str] = field(default_factory=dict)  # of videos that were usable all the same


@dataclass(kw_only=True)
class TrainingClips:
    """Turns the draws of one forward pass into a `Batch`. It runs in the loader's workers."""

    dataset: Dataset
    seed: int
    flip: bool
    views: int | None = None  # if set, each video has only this many clips, whatever the seed
    augment: str = "none"
    store: Store | None = None

    def __post_init__(self) -> None:
        self._videos = self.dataset.splits["train"]
        self._class_numbers = {name: number for number, name in enumerate(self.dataset.classes)}
        self._failed: dict[str, str] = {}  # never tried twice, since a read may wait a minute

    def batch(self, clip: Clip, draws: list[Draw]) -> Batch:
        batch = Batch()
        for number, sharing in groupby(draws, lambda draw: draw.video):
            of_one_video = list(sharing)
            if self._add(batch, number, clip, of_one_video):
                continue
            if not all(self._add_replacement(batch, clip, draw) for draw in of_one_video):
                return Batch(failures=batch.failures)
        batch.targets = torch.zeros(len(draws), len(self._class_numbers))
        for target, sample in zip(batch.targets, batch.samples, strict=True):
            target[sample.classes] = 1
        return batch

    def samples(
        self, source: Source, video: Video, clip: Clip, randoms: list[np.random.Generator]
    ) -> list[Sample]:
        """One clip for each generator, all from one decode."""
        timeline, part = source.timeline, part_of(source, video)
        samples: list[Sample] = []
        unread = []
        for random in randoms:
            (numbers,) = clip_frames(timeline, part, clip, random.random((1, clip.frames)))
            window = training_window(timeline.display, clip, random)
            request = Request(numbers.tolist(), window, rough=True)
            flipped = self.flip and random.random() < 0.5
            seed = int(random.integers(2**32))
            key, stored = "", None
            if self.store:
                key = self.store.key(source, request, flipped, self.augment, seed)
                stored = self.store.get(key)
            if stored is None:
                unread.append((len(samples), request, flipped))
            classes = self._classes(video, timeline.times[numbers[[0, -1]]].tolist(), flipped)
            samples.append(Sample(torch.empty(0) if stored is None else stored, classes, seed, key))
        decoded = read(source, [request for _, request, _ in unread]) if unread else []
        for (place, _, flipped), pixels in zip(unread, decoded, strict=True):
            frames = torch.from_numpy(pixels)
            samples[place] = samples[place]._replace(content=frames.flip(2) if flipped else frames)
        return samples

    def _add(self, batch: Batch, number: int, clip: Clip, draws: list[Draw]) -> bool:
        video = self._videos[number]
        if video.title not in self._failed:
            try:
                source = self.dataset.open(video)
                randoms = [self._clip_random(source, video, draw) for draw in draws]
                batch.samples += self.samples(source, video, clip, randoms)
            except VideoError as error:
                self._failed[video.title] = error.cause
            else:
                if source.timeline.flaw:
                    batch.flaws[video.name] = source.timeline.flaw
                return True
        batch.failures[video.title] = self._failed[video.title]
        return False

    def _add_replacement(self, batch: Batch, clip: Clip, draw: Draw) -> bool:
        count = len(self._videos)
        others = self._random(REPLACEMENT, draw).choice(count, min(count, _ATTEMPTS), replace=False)
        return any(self._add(batch, int(other), clip, [draw]) for other in others)

    def _classes(self, video: Video, span: list[float], flipped: bool) -> list[int]:
        """The labels that hold at some time in the clip's `span`."""
        labels = video.labels
        if video.spans:
            timed = zip(labels, video.spans, strict=True)
            labels = tuple(name for name, (a, b) in timed if a <= span[1] and span[0] <= b)
        mirrored = self.dataset.mirrored if flipped else {}
        return [self._class_numbers[mirrored.get(label, label)] for label in labels]

    def _clip_random(self, source: Source, video: Video, draw: Draw) -> np.random.Generator:
        if not self.views:
            return self._random(CLIP, draw)
        view = (draw.epoch + draw.video) % self.views
        footage = int(content_digest(source), 16)
        return np.random.default_rng([footage, VIEW, round(1000 * video.start), view])

    def _random(self, stream: int, draw: Draw) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream, draw.epoch, draw.position])
