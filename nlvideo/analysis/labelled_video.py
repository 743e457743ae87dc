"""A playable copy of a recording, with a timeline's labels drawn on it."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nlvideo.events import Progress, emit
from nlvideo.figures import font_for
from nlvideo.video.encode import write_pictures
from nlvideo.video.file.container import media_errors
from nlvideo.video.picture import Painter, Pixels, Window
from nlvideo.video.timeline import Source

_SHORT_SIDES = 160, 720  # pixels: enough for the text, and quick to encode
_PLAIN, _ALERT = (20, 20, 20), (200, 30, 30)


class Caption(NamedTuple):
    start: float  # seconds; it holds until the next caption starts, or until its end
    end: float
    name: str
    number: int  # the class's, shown if no installed font has the name's letters
    score: float


def write_labelled(source: Source, captions: Sequence[Caption], path: Path, *, alert: bool) -> None:
    write_pictures(path, _pictures(source, captions, _ALERT if alert else _PLAIN), source.timeline)


def _pictures(
    source: Source, captions: Sequence[Caption], colour: tuple[int, ...]
) -> Iterator[Pixels]:
    timeline, display = source.timeline, source.timeline.display
    short_side = int(np.clip(min(display.height, display.width), *_SHORT_SIDES))
    height, width = (side + side % 2 for side in display.scaled(short_side))
    painter = Painter(display, Window.whole((height, width)))
    starts = [c.start for c in captions]

    @cache
    def font_of(name: str) -> ImageFont.FreeTypeFont | None:
        return ImageFont.truetype(file, short_side // 12) if (file := font_for(name)) else None

    with media_errors(source.name):
        for number, frame in enumerate(source.frames(range(len(timeline)))):
            picture = Image.fromarray(np.ascontiguousarray(painter(frame)))
            seconds = timeline.times[number]
            latest = bisect_right(starts, seconds + 1e-3) - 1
            if latest >= 0 and seconds < (caption := captions[latest]).end - 1e-3:
                name = caption.name if font_of(caption.name) else f"class {caption.number}"
                pen = ImageDraw.Draw(picture)
                text = f" {name} {caption.score:.0%} "
                _, _, right, bottom = pen.textbbox((0, 0), text, font_of(name))
                pen.rectangle((0, 0, right, bottom + short_side // 40), colour)
                pen.text((0, 0), text, "white", font_of(name))
            emit(Progress("draw labels", number + 1, len(timeline)))
            yield np.asarray(picture)
