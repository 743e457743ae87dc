"""Score a split on all its views, and write the results into a run's folder."""

import platform
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import nlvideo
from nlvideo.data.config import SplitName
from nlvideo.data.records import Dataset, VideoList
from nlvideo.errors import UserError
from nlvideo.files import write_csv, write_json
from nlvideo.models.cost import Cost
from nlvideo.plain import to_plain
from nlvideo.runs import folder
from nlvideo.runs.scores_file import StoredScores, write_scores
from nlvideo.scoring import intervals, metrics
from nlvideo.scoring.evaluate import Evaluation, evaluate
from nlvideo.scoring.scorer import Scorer
from nlvideo.scoring.trouble import Trouble
from nlvideo.signals import StopRequest


@dataclass(frozen=True, kw_only=True)
class ScoredSplit:
    dataset: Dataset
    name: SplitName
    videos: VideoList  # without the footage that the model was trained on
    left_out: int
    fingerprint: str
    class_numbers: dict[str, int]  # where each of the data's classes is among the model's


def score_split(
    scorer: Scorer,
    split: ScoredSplit,
    path: Path,
    *,
    stop: StopRequest,
    trouble: Trouble,
    cost: Cost,
    facts: dict[str, Any],
) -> dict[str, Any]:
    """`facts` join the results, which mark the run in `path` as finished."""
    dataset, videos, spec = split.dataset, split.videos, scorer.model.spec
    found = evaluate(scorer, dataset, videos, "test", stop)
    _require_scores(found, dataset.root)
    trouble.name(found.failures, found.flaws, "It counts as wrong.")

    def write() -> dict[str, Any]:
        stored = StoredScores(
            videos=list(videos),
            classes=list(spec.classes),
            probabilities=found.probabilities,
            targets=metrics.targets_of(videos, split.class_numbers, len(spec.classes)),
            multi_label=dataset.multi_label or spec.multi_label,
            root=dataset.root,
            fps=dataset.fps,
        )
        results = {
            **(_figures(stored) if videos else {}),
            "videos": {
                "listed": len(videos),
                "scored": len(videos) - found.failed,
                "failed": found.failed,
            },
            "protocol": _protocol(scorer),
            "split": {
                "name": "all" if dataset.unsplit else split.name,
                "fingerprint": split.fingerprint,
                "missing": videos.missing,
                "left_out_as_trained_on": split.left_out,
            },
            "model": cost._asdict(),
            "precision": scorer.precision,
            **facts,
            "versions": _versions(),
            "failed_videos": found.failures,
        }
        if videos:
            _write_details(path, stored)
        write_json(path / folder.RESULTS, results)
        return results

    return scorer.world.on_main(write)


def _require_scores(found: Evaluation, root: Path) -> None:
    if found.failed and found.failed == len(found.probabilities):
        name, cause = next(iter(found.failures.items()))
        raise UserError(
            f"None of the {found.failed:,} videos can be read. The first is {root / name}: "
            f"{cause}. Check data.root, or run `nlvideo check`."
        )
    if np.isnan(found.probabilities).any(1).sum() > found.failed:
        raise UserError("The model's scores are not finite. Test in fp32, or use other weights.")


def _figures(stored: StoredScores) -> dict[str, Any]:
    scores, targets = stored.probabilities, stored.targets
    groups = intervals.group_numbers(stored.videos)
    figures: dict[str, Any] = dict(
        metrics.summarise(scores, targets, multi_label=stored.multi_label)
    )
    if stored.multi_label:
        low, high = intervals.map_interval(scores, targets, groups)
    else:
        low, high = intervals.accuracy_interval(metrics.top_k(scores, targets, 1), groups)
        recalls = metrics.class_accuracy(scores, targets)
        figures["class_accuracy"] = {stored.classes[c]: value for c, value in recalls.items()}
    interval = {
        "of": next(iter(figures)),
        "low": low,
        "high": high,
        "groups": int(groups.max()) + 1,
    }
    return figures | {"interval": interval}


def _protocol(scorer: Scorer) -> dict[str, Any]:
    spec, views = scorer.model.spec, scorer.views
    return {
        "description": views.describe(spec.clip),
        **to_plain(replace(views, short_side=views.scaled_side(spec.clip))),
        **{key: getattr(spec.clip, key) for key in ("frames", "stride", "fps", "sampling")},
        "head": spec.head,
        "averaging": "mean of probabilities",
    }


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "av")}
    return {"nlvideo": nlvideo.__version__, "python": platform.python_version(), **libraries}


def _write_details(path: Path, stored: StoredScores) -> None:
    write_scores(path, stored)
    header = "video", "label", "prediction", "score"
    write_csv(path / folder.PREDICTIONS, header, _prediction_rows(stored))
    if not stored.multi_label:
        from nlvideo.scoring.confusion_picture import draw_confusion  # matplotlib is slow to import

        cells = metrics.confusion(stored.probabilities, stored.targets)
        draw_confusion(cells, stored.classes, path / folder.CONFUSION)


def _prediction_rows(stored: StoredScores) -> Iterator[tuple[str, ...]]:
    def names(chosen: metrics.Targets) -> str:
        return ";".join(stored.classes[number] for number in np.flatnonzero(chosen).tolist())

    decisions = metrics.decisions(stored.probabilities, multi_label=stored.multi_label)
    best = stored.probabilities.max(1)
    for video, target, decision, score in zip(
        stored.videos, stored.targets, decisions, best, strict=True
    ):
        yield video.title, names(target), names(decision), "" if np.isnan(score) else f"{score:.4f}"
