"""From videos to their mean probabilities over all views."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nlvideo.clips import Views
from nlvideo.data.loader import load
from nlvideo.data.records import Video
from nlvideo.data.sampling import crop_slices, part_of
from nlvideo.data.views import ViewPlan, plan_views, read_views
from nlvideo.devices.memory import upload
from nlvideo.devices.precision import DTYPES, Precision, autocast
from nlvideo.devices.tuning import tuned
from nlvideo.devices.world import World
from nlvideo.errors import VideoError
from nlvideo.models.classifier import Classifier
from nlvideo.models.inference import for_inference
from nlvideo.scoring.frozen import FrozenLayers
from nlvideo.video.timeline import Source

Floats = NDArray[np.float32]
# The activations of the per-frame layers, by crop and frame number.
SharedFrames = dict[tuple[int, int], Tensor]
# Pixels in a forward pass, or one view if that is more. A CPU is fastest within its caches.
_PASS_PIXELS = {"cuda": 12_000_000, "cpu": 800_000}
_WORTH_SHARING = 0.9  # distinct frames, as a share of all the frames in a video's clips


class Decoded(NamedTuple):
    plan: ViewPlan
    frames: Tensor  # uint8 (F, H, W, 3); empty if the store had every view
    flaw: str | None = None
    keys: Sequence[str] = ()  # of each view in the store, if there is one
    stored: Sequence[Tensor] = ()


class Scored(NamedTuple):
    """Means over a video's views."""

    probabilities: Floats
    features: Floats
    flaw: str | None


class _View(NamedTuple):
    x: Tensor  # (1, C, T, H, W)
    turn: int  # of the model's `order`, at which it enters
    video: int
    weight: float  # its share of the video's score
    pixels: int


class Scorer:
    def __init__(
        self,
        model: Classifier,
        views: Views,
        world: World,
        precision: Precision,
        workers: int | None = None,
        frozen: FrozenLayers | None = None,
    ) -> None:
        self.precision, self._dtype = precision, DTYPES[precision]
        self.model = for_inference(model, world.device, self._dtype)
        self.views, self.world = model.spec.fitted(views), world
        self._workers, self._frozen = world.workers(workers), frozen
        self._pass_pixels = _PASS_PIXELS[world.device.type]
        self._per_frame_turns = model.per_frame_turns()

    @property
    def videos_per_pass(self) -> int:
        """It ignores the number of ranks, so that the scores do too."""
        pixels = self.views.most_clips * self.model.spec.clip.pixels
        return min(max(self._pass_pixels // pixels, 1), 16) if self.views.crops == 1 else 1

    def each(
        self, open_video: Callable[[Video], Source], videos: Sequence[Video]
    ) -> Generator[tuple[int, Scored | str]]:
        """This rank's videos, by number, with their scores or the cause of their failure."""
        size, world = self.videos_per_pass, self.world
        groups = [range(i, min(i + size, len(videos))) for i in range(0, len(videos), size)]
        groups = groups[world.rank :: world.size]

        def decode(numbers: range) -> list[Decoded | str]:
            return [self._decode(open_video, videos[number]) for number in numbers]

        workers = min(self._workers, max(len(groups) - 1, 0))
        with closing(
            load(decode, groups, workers=workers, pin=world.device.type == "cuda")
        ) as read:
            for numbers, results in zip(groups, read, strict=True):
                scores = iter(self.score([r for r in results if not isinstance(r, str)]))
                for number, result in zip(numbers, results, strict=True):
                    yield number, result if isinstance(result, str) else next(scores)

    @torch.no_grad()
    def score(self, videos: Sequence[Decoded], shared: SharedFrames | None = None) -> list[Scored]:
        """`shared` carries frames from one window of a timeline to the next."""
        if not videos:
            return []
        rows, owners, weights = [], [], []
        views = (v for n, video in enumerate(videos) for v in self._views(n, video, shared))
        with tuned(self.world.device, steady_shapes=False):
            for batch in self._passes(views):
                rows.append(self._run(torch.cat([view.x for view in batch]), batch[0].turn))
                owners += [view.video for view in batch]
                weights += [view.weight for view in batch]
        weighted = torch.cat(rows).cpu().numpy() * np.array(weights, np.float32)[:, None]
        means = np.zeros((len(videos), weighted.shape[1]), np.float32)
        np.add.at(means, owners, weighted)
        classes = len(self.model.classes)
        return [
            Scored(m[:classes], m[classes:], v.flaw) for m, v in zip(means, videos, strict=True)
        ]

    def _decode(self, open_video: Callable[[Video], Source], video: Video) -> Decoded | str:
        try:
            source = open_video(video)
            plan = plan_views(
                source.timeline, part_of(source, video), self.model.spec.clip, self.views
            )
            keys: list[str] = []
            if self._frozen:
                store, crops = self._frozen.store, self._crops(plan)
                clips = plan.numbers[plan.clips].tolist()
                keys = [
                    store.key(source, clip, plan.window, crop) for clip in clips for crop in crops
                ]
                stored = [found for found in map(store.get, keys) if found is not None]
                if len(stored) == len(keys):
                    return Decoded(plan, torch.empty(0), source.timeline.flaw, keys, stored)
            return Decoded(plan, read_views(source, plan), source.timeline.flaw, keys)
        except VideoError as error:
            return error.cause

    def _views(self, number: int, video: Decoded, shared: SharedFrames | None) -> Iterator[_View]:
        plan, crops = video.plan, self._crops(video.plan)
        (frames,) = upload([video.frames], self.world.device)
        if shared is None and len(plan.numbers) < _WORTH_SHARING * plan.clips.size:
            shared = {}
        pixels = plan.clips.shape[1] * plan.window.height * plan.window.width // len(crops)
        for place, (clip, crop) in enumerate(np.ndindex(len(plan.clips), len(crops))):
            rows = plan.clips[clip].tolist()
            pictures = [] if video.stored else [frames[row][crops[crop]] for row in rows]
            if self._frozen:
                content = video.stored[place] if video.stored else torch.stack(pictures)
                x = self._frozen.activations(video.keys[place], content)
                turn = self._frozen.turns
            elif shared is not None and self._per_frame_turns:
                names = [(crop, frame) for frame in plan.numbers[rows].tolist()]
                x = self._from_shared(shared, names, pictures)
                turn = self._per_frame_turns
            else:
                x, turn = self.model.normalise(torch.stack(pictures)[None]), 0
            yield _View(x, turn, number, float(plan.weights[clip]) / len(crops), pixels)

    def _from_shared(
        self, shared: SharedFrames, names: list[tuple[int, int]], pictures: list[Tensor]
    ) -> Tensor:
        """Run the per-frame layers only on the frames that no earlier clip had."""
        for name in [name for name in shared if name[1] < names[0][1]]:  # clips come in order
            del shared[name]
        new = {
            name: picture
            for name, picture in zip(names, pictures, strict=True)
            if name not in shared
        }
        if new:
            clip = self.model.normalise(torch.stack(list(new.values()))[None])
            with autocast(self.world.device, self._dtype):
                x = self.model.features(clip, 0, self._per_frame_turns)
            shared.update(zip(new, x[0].permute(1, 2, 3, 0), strict=True))
        return torch.stack([shared[name] for name in names])[None].permute(0, 4, 1, 2, 3)

    def _passes(self, views: Iterator[_View]) -> Iterator[list[_View]]:
        for (*_, pixels), alike in groupby(views, lambda v: (v.x.shape, v.turn, v.pixels)):
            while batch := list(islice(alike, max(self._pass_pixels // pixels, 1))):
                yield batch

    def _run(self, x: Tensor, turn: int) -> Tensor:
        """For each view, its probabilities and then its pooled features."""
        with autocast(self.world.device, self._dtype):
            maps = self.model.features(x, turn)
        maps = maps.float()
        return torch.cat([self.model.score(maps), maps.mean((2, 3, 4))], dim=1)

    def _crops(self, plan: ViewPlan) -> list[tuple[slice, slice]]:
        return crop_slices(plan.window.height, plan.window.width, self.views)
