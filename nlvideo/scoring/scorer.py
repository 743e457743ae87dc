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
from nlvideo.devices.tuning import keeping_freed_memory, tuned
from nlvideo.devices.world import World
from nlvideo.errors import VideoError
from nlvideo.models.classifier import Classifier
from nlvideo.models.inference import for_inference
from nlvideo.scoring.frozen import FrozenLayers, Wanted
from nlvideo.video.picture import Window
from nlvideo.video.timeline import Source

Floats = NDArray[np.float32]
# The activations of the per-frame layers, by crop and frame number.
SharedFrames = dict[tuple[Window, int], Tensor]
# Pixels in a forward pass, or one view if that is more. A CPU is fastest within its caches.
_PASS_PIXELS = {"cuda": 12_000_000, "cpu": 800_000}
_STORED_AT_ONCE = 24  # views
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
    size: int  # in pixels, or for stored activations in numbers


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
        if self._frozen:  # enough views to keep the cores busy while the store fills
            return max(
                _STORED_AT_ONCE // (self.views.most_clips * (3 if self.views.crops == 3 else 1)), 1
            )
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
        read = load(decode, groups, workers=workers, pin=world.device.type == "cuda")
        with closing(read), keeping_freed_memory():  # also between one pass and the next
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
        with tuned(self.world.device, steady_shapes=False):
            views = self._stored_views(videos) if self._frozen else self._views(videos, shared)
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
            source, clip = open_video(video), self.model.spec.clip
            plan = plan_views(source.timeline, part_of(source, video), clip, self.views)
            keys: list[str] = []
            if self._frozen:
                store = self._frozen.store
                for rows, crop, _ in self._each_view(plan):
                    keys.append(
                        store.key(source, plan.numbers[rows].tolist(), plan.window.part(*crop))
                    )
                stored = [found for found in map(store.get, keys) if found is not None]
                if len(stored) == len(keys):
                    return Decoded(plan, torch.empty(0), source.timeline.flaw, keys, stored)
            return Decoded(plan, read_views(source, plan), source.timeline.flaw, keys)
        except VideoError as error:
            return error.cause

    def _each_view(self, plan: ViewPlan) -> Iterator[tuple[list[int], tuple[slice, slice], float]]:
        """Each view's rows of the decoded frames, its crop, and its share of the score."""
        crops = crop_slices(plan.window.height, plan.window.width, self.views)
        for rows, weight in zip(plan.clips.tolist(), plan.weights.tolist(), strict=True):
            yield from ((rows, crop, weight / len(crops)) for crop in crops)

    def _views(self, videos: Sequence[Decoded], carried: SharedFrames | None) -> Iterator[_View]:
        for number, video in enumerate(videos):
            plan, shared = video.plan, carried
            (frames,) = upload([video.frames], self.world.device)
            if shared is None and len(plan.numbers) < _WORTH_SHARING * plan.clips.size:
                shared = {}
            for rows, crop, weight in self._each_view(plan):
                pictures, window = [frames[row][crop] for row in rows], plan.window.part(*crop)
                if shared is not None and self._per_frame_turns:
                    names = [(window, frame) for frame in plan.numbers[rows].tolist()]
                    x, turn = self._from_shared(shared, names, pictures), self._per_frame_turns
                else:
                    x, turn = self.model.normalise(torch.stack(pictures)[None]), 0
                yield _View(x, turn, number, weight, len(rows) * window.height * window.width)

    def _stored_views(self, videos: Sequence[Decoded]) -> Iterator[_View]:
        """The views as they leave the frozen layers."""
        assert self._frozen
        wanted, shares = [], []
        for number, video in enumerate(videos):
            for place, (rows, crop, weight) in enumerate(self._each_view(video.plan)):
                content = video.stored[place] if video.stored else video.frames[:, *crop][rows]
                wanted.append(Wanted(video.keys[place], content))
                shares.append((number, weight))
        for x, (number, weight) in zip(self._frozen.activations(wanted), shares, strict=True):
            yield _View(x, self._frozen.turns, number, weight, x.numel())

    def _from_shared(
        self, shared: SharedFrames, names: list[tuple[Window, int]], pictures: list[Tensor]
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
        for (*_, size), alike in groupby(views, lambda v: (v.x.shape, v.turn, v.size)):
            while batch := list(islice(alike, max(self._pass_pixels // size, 1))):
                yield batch

    def _run(self, x: Tensor, turn: int) -> Tensor:
        """For each view, its probabilities and then its pooled features."""
        with autocast(self.world.device, self._dtype):
            maps = self.model.features(x, turn)
        maps = maps.float()
        return torch.cat([self.model.score(maps), maps.mean((2, 3, 4))], dim=1)
