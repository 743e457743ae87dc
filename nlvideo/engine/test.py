"""Score a split on many views, and write the results."""

import platform
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import nlvideo
from nlvideo.data.formats import read_dataset, scored_split
from nlvideo.data.records import Dataset, SplitName, VideoList
from nlvideo.engine import folder, metrics
from nlvideo.engine.config import TestConfig
from nlvideo.engine.evaluate import Scorer, evaluate
from nlvideo.engine.signals import StopRequest
from nlvideo.engine.world import World
from nlvideo.errors import UserError, VideoError
from nlvideo.events import Job, Notice, finish
from nlvideo.files import write_csv, write_json
from nlvideo.models.cost import measure
from nlvideo.models.sources import locate
from nlvideo.models.weights import load_weights
from nlvideo.plain import to_plain

_NAMED_FAILURES = 20  # on the terminal; results.json has them all


class Outcome(NamedTuple):
    results: dict[str, Any]
    classes: Sequence[str] = ()
    confusion: NDArray[np.int64] | None = None


def test(config: TestConfig, world: World) -> Job[Outcome]:
    weights, here = world.together(lambda: finish(locate(config.checkpoint))), config.run.folder
    dataset = world.together(lambda: read_dataset(config.data))
    split = scored_split(dataset, config.data)
    videos = dataset.splits[split]
    model = world.together(lambda: load_weights(weights))
    dataset.class_numbers(model.classes, videos.counts)
    yield from map(Notice, dataset.notes)
    if (weights.parent / folder.SPLIT).exists() and config.data.score != "train":
        unseen = VideoList(folder.untrained(weights.parent, dataset.root, iter(videos)))
        if not unseen:
            raise UserError(
                f"The run trained on all {len(videos):,} videos of {dataset.root}. Test on others, "
                "or add data.score=train to score these anyway."
            )
        if len(unseen) < len(videos):
            yield Notice(f"Left out {len(videos) - len(unseen):,} videos that the run trained on.")
        dataset = replace(dataset, splits={split: unseen})
    with ExitStack() as stack:
        claim = folder.claimed(here, to_plain(config), dataset.splits[split].fingerprint)
        world.on_main(lambda: stack.enter_context(claim))
        scorer = Scorer(model, config.test, world, config.precision, config.run.workers)
        stop = stack.enter_context(StopRequest())
        return (yield from score_split(scorer, dataset, split, here, stop, {}, ()))


def score_split(
    scorer: Scorer,
    dataset: Dataset,
    split: SplitName,
    here: Path,
    stop: StopRequest,
    facts: dict[str, Any],
    named: Collection[str],
) -> Job[Outcome]:
    """`facts` join the results. Failed videos are named, but for those `named` already."""
    spec, videos = scorer.model.spec, dataset.splits[split]
    scores, failures = yield from evaluate(scorer, dataset.root, videos, "test", stop)
    failed = {videos[number].title: cause for number, cause in failures.items()}
    if len(failures) == len(videos):
        name, cause = next(iter(failed.items()))
        raise UserError(
            f"None of the {len(videos):,} videos can be read. The first is {dataset.root / name}: "
            f"{cause}. Check data.root, or run `nlvideo check`."
        )
    if np.isnan(scores).any(1).sum() > len(failures):
        raise UserError("The model's scores are not finite. Test in fp32, or use other weights.")
    for name in [name for name in failed if name not in named][:_NAMED_FAILURES]:
        error = VideoError(dataset.root / name, failed[name])
        yield Notice(f"{error} It counts as wrong.", warning=True)
    numbers = dataset.class_numbers(spec.classes, videos.counts)
    targets = metrics.targets_of(videos, numbers, len(spec.classes))
    multi_label = dataset.multi_label or spec.multi_label
    results: dict[str, Any] = {
        **metrics.summarise(scores, targets, multi_label=multi_label),
        "videos": {
            "listed": len(videos),
            "scored": len(videos) - len(failures),
            "failed": len(failures),
        },
        "protocol": _protocol(scorer),
        "split": {
            "name": "all" if dataset.unsplit else split,
            "fingerprint": videos.fingerprint,
            "missing": videos.missing,
        },
        "model": dict(zip(("parameters", "multiply_adds"), measure(spec), strict=True)),
        **facts,
        "versions": {
            "nlvideo": nlvideo.__version__,
            "python": platform.python_version(),
            **{name: version(name) for name in ("torch", "av")},
        },
        "failed_videos": failed,
    }
    if not multi_label:
        recalls = metrics.class_accuracy(scores, targets)
        results["class_accuracy"] = {spec.classes[c]: value for c, value in recalls.items()}

    def write() -> None:
        rows = _predictions(videos, scores, targets, spec.classes, multi_label)
        write_csv(here / folder.PREDICTIONS, ("video", "label", "prediction", "score"), rows)
        write_json(here / folder.RESULTS, results)  # last: it marks the run as finished

    scorer.world.on_main(write)
    return Outcome(
        results, spec.classes, None if multi_label else metrics.confusion(scores, targets)
    )


def _protocol(scorer: Scorer) -> dict[str, Any]:
    spec, views = scorer.model.spec, scorer.views
    return {
        "description": views.describe(spec.clip),
        **to_plain(replace(views, short_side=views.scale(spec.clip))),
        **{key: getattr(spec.clip, key) for key in ("frames", "stride", "fps", "sampling")},
        "head": spec.head,
        "averaging": "mean of probabilities",
    }


def _predictions(
    videos: VideoList,
    scores: metrics.Scores,
    targets: metrics.Targets,
    classes: Sequence[str],
    multi_label: bool,
) -> Iterator[tuple[str, ...]]:
    for video, row, target in zip(videos, scores, targets, strict=True):
        labels = ";".join(classes[number] for number in np.flatnonzero(target).tolist())
        if np.isnan(row[0]):
            yield video.title, labels, "", ""
        else:
            chosen = np.flatnonzero(row >= min(row.max(), 0.5)) if multi_label else [row.argmax()]
            yield video.title, labels, ";".join(classes[int(n)] for n in chosen), f"{row.max():.4f}"
