"""A recording as windows one clip long, in one pass over its frames and in bounded memory."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nlvideo.clips import Clip, Views
from nlvideo.data.sampling import part_between, viewed_window
from nlvideo.data.views import ViewPlan, plan_views
from nlvideo.errors import UserError
from nlvideo.scoring.scorer import Decoded
from nlvideo.video.arrays import as_frame, as_pixels
from nlvideo.video.file.container import media_errors
from nlvideo.video.picture import Painter, Pixels
from nlvideo.video.timeline import Display, Source, Timeline
from nlvideo.video.watchdog import watched

Span = tuple[float, float]  # seconds


@dataclass(frozen=True)
class Windows:
    """Windows start every `step` seconds, and the last one ends with the video."""

    clip: Clip
    views: Views
    step: float

    def of_source(self, source: Source) -> Iterator[tuple[Span, Decoded]]:
        timeline, kept = source.timeline, dict[int, Pixels]()
        wanted = np.zeros(len(timeline), bool)
        for span in self._spans(timeline.end):
            wanted[self._plan(timeline, span).numbers] = True
        numbers = np.flatnonzero(wanted).tolist()
        painter = self._painter(timeline.display)
        with closing(source.frames(numbers)) as frames:
            upcoming = zip(numbers, frames, strict=False)

            def read_until(last: int) -> None:
                with media_errors(source.name):
                    while last not in kept:
                        number, frame = next(upcoming)
                        kept[number] = painter(frame).copy()

            for span in self._spans(timeline.end):
                plan = self._plan(timeline, span)
                watched(source.name, lambda plan=plan: read_until(plan.numbers[-1]))  # type: ignore[misc]
                yield span, _decoded(plan, kept)
                _forget_before(part_between(timeline, *span).first, kept)

    def of_stream(self, pictures: Iterable[Any], fps: float) -> Iterator[tuple[Span, Decoded]]:
        """A window is given as soon as its last frame has come. They equal those of a file."""
        kept: dict[int, Pixels] = {}
        display, given, count = None, 0, 0
        recent = math.ceil(self.clip.seconds * fps) + 2

        def window(span: Span) -> tuple[Span, Decoded]:
            assert display
            first = max(count - recent, 0)
            plan = self._plan(Timeline.steady(range(first, count), fps, display), span)
            return span, _decoded(plan._replace(numbers=plan.numbers + first), kept)

        for count, picture in enumerate(pictures, start=1):
            pixels = as_pixels(picture, f"Frame {count - 1}", "height, width, 3")
            if display is None:
                display = Display(height=pixels.shape[0], width=pixels.shape[1])
                painter = self._painter(display)
            kept[count - 1] = painter(as_frame(pixels)).copy()  # a camera may reuse its buffer
            _forget_before(count - recent, kept)
            while (start := given * self.step) + self.clip.seconds <= count / fps + 1e-6:
                given += 1
                yield window((start, min(start + self.clip.seconds, count / fps)))
        if not count:
            raise UserError("The stream gave no frames. Give an iterable of RGB pictures.")
        yield from map(window, self._spans(count / fps, given))

    def _spans(self, end: float, first: int = 0) -> Iterator[Span]:
        last_start = max(end - self.clip.seconds, 0)
        for number in range(first, math.ceil((last_start - 1e-6) / self.step) + 1):
            start = min(number * self.step, last_start)
            yield start, min(start + self.clip.seconds, end)

    def _plan(self, timeline: Timeline, span: Span) -> ViewPlan:
        return plan_views(timeline, part_between(timeline, *span), self.clip, self.views)

    def _painter(self, display: Display) -> Painter:
        return Painter(display, viewed_window(display, self.clip, self.views))


def _decoded(plan: ViewPlan, kept: dict[int, Pixels]) -> Decoded:
    return Decoded(plan, torch.from_numpy(np.stack([kept[n] for n in plan.numbers.tolist()])))


def _forget_before(number: int, kept: dict[int, Pixels]) -> None:
    while kept and (oldest := next(iter(kept))) < number:
        del kept[oldest]
