"""Name the action in videos, along one, or in a camera's frames as they come."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nlvideo.clips import Crops, Views
from nlvideo.data.records import Video
from nlvideo.data.tree import name_assumed_rate, name_the_rest, videos_among, walk
from nlvideo.devices.memory import memory_errors
from nlvideo.devices.precision import DTYPES, Precision, resolve_precision
from nlvideo.devices.tuning import tuned
from nlvideo.devices.world import alone
from nlvideo.errors import UserError, VideoError, require_choice, require_path, require_range
from nlvideo.events import Listener, listening, tell
from nlvideo.models.classifier import Classifier
from nlvideo.models.sources import load_model
from nlvideo.plain import from_plain, to_plain
from nlvideo.scoring.scorer import Decoded, Floats, Scored, Scorer, SharedFrames
from nlvideo.scoring.windows import Span, Windows
from nlvideo.video.arrays import FrameArray
from nlvideo.video.read import open_source
from nlvideo.video.timeline import ASSUMED_FPS, Source

PathLike = str | os.PathLike[str]
Input = Path | FrameArray
_TOO_LARGE = "Use fewer crops, or a smaller model."


@dataclass(frozen=True, kw_only=True)
class Prediction:
    video: Path | str  # text such as "frames 0" for frames that were given in memory
    window: tuple[float, float] | None = None  # in a timeline: the start and end, in seconds
    classes: Sequence[str] = field(repr=False)
    probabilities: Floats | None = field(default=None, repr=False)  # one for each class
    features: Floats | None = field(default=None, repr=False)  # pooled, before the classifier
    error: str | None = None  # why there are neither

    def top(self, k: int = 5) -> list[tuple[str, float]]:
        """The likeliest classes, with their probabilities."""
        if (scores := self.probabilities) is None:
            return []
        return [(self.classes[n], float(scores[n])) for n in np.argsort(-scores, stable=True)[:k]]


def predict(
    checkpoint: PathLike | Classifier,
    videos: Any,
    *,
    timeline: bool = False,
    step: float | None = None,
    clips: int | Literal["auto"] | None = None,
    crops: Crops | None = None,
    fps: float | None = None,
    precision: Precision = "auto",
    on_event: Listener | None = None,
) -> list[Prediction]:
    """Score videos as `nlvideo test` would. A damaged file gives a prediction with an `error`.

    `videos` is one or several of: a file, a folder of videos, a folder of numbered frames, or
    frames as a uint8 array or tensor (T, H, W, 3). `fps` is the rate of the last two. With
    `timeline`, it scores windows one clip long that start every `step` seconds.
    """
    with listening(on_event):
        inputs = find_inputs(videos, fps)
        timeline = timeline or step is not None
        predictor = Predictor(checkpoint, timeline, step, clips, crops, precision)
        return list(predictor.predictions(inputs, fps))


def predict_stream(
    checkpoint: PathLike | Classifier,
    frames: Iterable[Any],
    *,
    fps: float = ASSUMED_FPS,
    step: float | None = None,
    clips: int | Literal["auto"] | None = None,
    crops: Crops | None = None,
    precision: Precision = "auto",
    on_event: Listener | None = None,
) -> Iterator[Prediction]:
    """A timeline of uint8 RGB frames (H, W, 3) that come at `fps`, each window as it closes."""
    require_range("fps", fps, 0.001, 100_000)
    if isinstance(frames, str | os.PathLike) or not isinstance(frames, Iterable):
        raise UserError(f"{frames!r} is no iterable of frames. For a file, use predict.")
    with listening(on_event):
        predictor = Predictor(checkpoint, True, step, clips, crops, precision)
    return predictor.along("stream", predictor.windows.of_stream(frames, fps), at_once=1)


def find_inputs(videos: Any, fps: float | None) -> list[Input]:
    if fps is not None:
        require_range("fps", fps, 0.001, 100_000)
    is_one = isinstance(videos, str | os.PathLike) or not isinstance(videos, Iterable)
    is_frames = hasattr(videos, "ndim") and videos.ndim != 5 and videos.ndim > 1
    inputs: list[Input] = []
    for number, video in enumerate([videos] if is_one or is_frames else videos):
        if isinstance(video, str | os.PathLike):
            inputs += _videos_at(Path(video))
        else:
            inputs.append(FrameArray(f"frames {number}", video, fps or ASSUMED_FPS))
    if fps is None and any(isinstance(found, FrameArray) for found in inputs):
        tell(f"Frames in memory are taken to have {ASSUMED_FPS:g} frames per second; see fps.")
    paths = (found for found in inputs if isinstance(found, Path))
    name_assumed_rate(
        (p.name if p.is_dir() else f".{p.suffix or 'mp4'}" for p in paths), fps, "--fps"
    )
    return inputs


def _videos_at(path: Path) -> list[Path]:
    require_path("The video", path)
    if not path.is_dir():
        return [path]
    files = list(walk(path))
    if not (names := videos_among(files)):
        raise UserError(f"{path} holds no videos. Name video files, or a folder of them.")
    name_the_rest(path, files, names)
    return [path / name for name in names]


class Predictor:
    def __init__(
        self,
        checkpoint: PathLike | Classifier,
        timeline: bool,
        step: float | None,
        clips: int | Literal["auto"] | None,
        crops: Crops | None,
        precision: Precision,
    ) -> None:
        require_choice("precision", precision, ["auto", *DTYPES])
        if step is not None:
            require_range("step", step, 0.01, 1_000_000)
        model = checkpoint if isinstance(checkpoint, Classifier) else load_model(checkpoint)
        views = replace(model.spec.views, clips=1) if timeline else model.spec.views
        chosen = {key: v for key, v in {"clips": clips, "crops": crops}.items() if v is not None}
        views = from_plain(Views, to_plain(views) | chosen)
        world = alone()
        precision = resolve_precision(precision, world.device, model)
        self._scorer = Scorer(model, views, world, precision)
        self._timeline = timeline
        self.classes, clip = model.spec.classes, model.spec.clip
        self.windows = Windows(clip, self._scorer.views, step or clip.seconds)
        tell(f"Predicting in {precision} on {world.describe()}.")

    def predictions(self, inputs: Sequence[Input], fps: float | None) -> Generator[Prediction]:
        def open_input(found: Input) -> Source:
            return open_source(found, fps) if isinstance(found, Path) else found

        names = [found if isinstance(found, Path) else found.name for found in inputs]
        with tuned(self._scorer.world.device, steady_shapes=False), memory_errors(_TOO_LARGE):
            if self._timeline:
                for name, found in zip(names, inputs, strict=True):
                    try:
                        source = open_input(found)
                        _name_flaw(name, source.timeline.flaw)
                        yield from self.along(name, self.windows.of_source(source))
                    except VideoError as error:
                        yield Prediction(video=name, classes=self.classes, error=error.cause)
                return
            videos = [Video(str(number)) for number in range(len(inputs))]
            results = self._scorer.each(lambda video: open_input(inputs[int(video.name)]), videos)
            with closing(results):
                for number, result in results:
                    yield self._prediction(names[number], result)

    def along(
        self, name: Path | str, windows: Iterator[tuple[Span, Decoded]], at_once: int | None = None
    ) -> Iterator[Prediction]:
        overlap = self.windows.step < self.windows.clip.seconds
        shared: SharedFrames | None = {} if overlap else None
        while batch := list(islice(windows, at_once or self._scorer.videos_per_pass)):
            results = self._scorer.score([decoded for _, decoded in batch], shared)
            for ((start, end), _), result in zip(batch, results, strict=True):
                yield replace(
                    self._prediction(name, result), window=(round(start, 3), round(end, 3))
                )

    def _prediction(self, name: Path | str, result: Scored | str) -> Prediction:
        if isinstance(result, str):
            return Prediction(video=name, classes=self.classes, error=result)
        if not np.isfinite(result.probabilities).all():
            raise UserError(f"The scores for {name} are not finite. Use fp32, or other weights.")
        _name_flaw(name, result.flaw)
        return Prediction(
            video=name,
            classes=self.classes,
            probabilities=result.probabilities,
            features=result.features,
        )


def _name_flaw(name: Path | str, flaw: str | None) -> None:
    if flaw:
        tell(f"{name}: {flaw}.")
