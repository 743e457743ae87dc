"""Name the action in videos, or along one."""

import math
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from nlvideo.data.records import Video
from nlvideo.data.tree import videos_among, walk
from nlvideo.engine.evaluate import Floats, Scorer
from nlvideo.engine.world import World
from nlvideo.errors import UserError, VideoError, require_choice, require_path, require_range
from nlvideo.models.classifier import Classifier
from nlvideo.models.sources import load_model
from nlvideo.video.read import index_of

PathLike = str | os.PathLike[str]
Crops = Literal["full", 3, 1]


@dataclass(frozen=True, kw_only=True)
class Prediction:
    video: Path
    window: tuple[float, float] | None = None  # in a timeline: the start and end, in seconds
    classes: Sequence[str] = field(repr=False)
    probabilities: Floats | None = field(default=None, repr=False)  # one a class
    features: Floats | None = field(default=None, repr=False)  # pooled, before the classifier
    error: str | None = None  # why there are neither

    def top(self, k: int = 5) -> list[tuple[str, float]]:
        """The likeliest classes, with their probabilities."""
        if (scores := self.probabilities) is None:
            return []
        return [(self.classes[n], float(scores[n])) for n in np.argsort(-scores, stable=True)[:k]]


def predict(
    checkpoint: PathLike | Classifier,
    videos: PathLike | Iterable[PathLike],
    *,
    timeline: bool = False,
    step: float | None = None,
    clips: int | None = None,
    crops: Crops | None = None,
) -> list[Prediction]:
    """Score files, and the videos in folders, as `nlvideo test` would.

    With `timeline`, score windows one clip long that start every `step` seconds. A damaged file
    gives a prediction with an `error`.
    """
    files = find_videos([videos] if isinstance(videos, str | os.PathLike) else videos)
    model = checkpoint if isinstance(checkpoint, Classifier) else load_model(checkpoint)
    return list(predictions(model, files, timeline=timeline, step=step, clips=clips, crops=crops))


def find_videos(paths: Iterable[PathLike]) -> list[Path]:
    files = []
    for path in map(Path, paths):
        require_path("The video", path)
        if not path.is_dir():
            files.append(path)
        elif names := videos_among(list(walk(path)), path):
            files += [path / name for name in names]
        else:
            raise UserError(f"{path} holds no videos. Name video files, or a folder of them.")
    return files


def predictions(
    model: Classifier,
    files: Sequence[Path],
    *,
    timeline: bool,
    step: float | None,
    clips: int | None,
    crops: Crops | None,
) -> Generator[Prediction]:
    views, clip, classes = model.spec.views, model.spec.clip, model.spec.classes
    length, timeline = clip.frames * clip.stride / clip.fps, timeline or step is not None
    require_range("step", step := length if step is None else step, 0.01)
    require_choice("crops", crops := views.crops if crops is None else crops, ("full", 3, 1))
    views = replace(
        views, clips=(1 if timeline else views.clips) if clips is None else clips, crops=crops
    )
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    scorer = Scorer(model, views, World(device=device), "auto", None)

    def scored(parts: list[Video]) -> Iterator[Prediction]:
        with closing(scorer.each(Path(), parts)) as results:
            for number, result in results:
                part = parts[number]
                window = (round(part.start, 3), round(part.end, 3)) if timeline else None
                fields = {"error": result} if isinstance(result, str) else result._asdict()
                yield Prediction(video=Path(part.name), window=window, classes=classes, **fields)

    if not timeline:
        yield from scored([Video(str(path)) for path in files])
        return
    for path in files:
        try:
            duration = index_of(path).duration
        except VideoError as error:
            yield Prediction(video=path, classes=classes, error=error.cause)
            continue
        last = max(duration - length, 0)  # the last window ends with the video
        starts = [min(n * step, last) for n in range(math.ceil(last / step - 1e-6) + 1)]
        yield from scored(
            [Video(str(path), start=s, end=min(s + length, duration)) for s in starts]
        )
