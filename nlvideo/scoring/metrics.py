"""Figures in percent, over one (videos, classes) matrix. A row of NaN is a video that failed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nlvideo.data.records import Video

Scores = NDArray[np.float32]
Targets = NDArray[np.bool_]
TITLES = {"top1": "top-1", "top5": "top-5", "mean_class_accuracy": "class mean", "map": "mAP"}


def targets_of(videos: Sequence[Video], numbers: Mapping[str, int], classes: int) -> Targets:
    targets = np.zeros((len(videos), classes), bool)
    for row, video in enumerate(videos):
        targets[row, [numbers[label] for label in video.labels]] = True
    return targets


def summarise(scores: Scores, targets: Targets, *, multi_label: bool) -> dict[str, float]:
    if multi_label:
        return {"map": mean_average_precision(scores, targets)}
    figures = {"top1": 100 * float(top_k(scores, targets, 1).mean())}
    if scores.shape[1] > 5:
        figures["top5"] = 100 * float(top_k(scores, targets, 5).mean())
    recalls = class_accuracy(scores, targets)
    return figures | {"mean_class_accuracy": sum(recalls.values()) / len(recalls)}


def top_k(scores: Scores, targets: Targets, k: int) -> NDArray[np.bool_]:
    """Whether each video's label is among its best `k`. A tie goes to the earlier class."""
    labels = targets.argmax(1)[:, None]
    own = np.take_along_axis(scores, labels, 1)
    ahead = (scores > own) | ((scores == own) & (np.arange(scores.shape[1]) < labels))
    return (ahead.sum(1) < k) & np.isfinite(own[:, 0])


def class_accuracy(scores: Scores, targets: Targets) -> dict[int, float]:
    """For each class that has videos."""
    labels = targets.argmax(1)
    hits = np.bincount(labels, top_k(scores, targets, 1))
    counts = np.bincount(labels)
    return {int(c): 100 * float(hits[c] / counts[c]) for c in np.flatnonzero(counts)}


def confusion(scores: Scores, targets: Targets) -> Counter[tuple[int, int]]:
    """The number of scored videos for each (label, prediction) that occurs."""
    scored = np.isfinite(scores[:, 0])
    return Counter(
        zip(targets.argmax(1)[scored].tolist(), scores.argmax(1)[scored].tolist(), strict=True)
    )


def decisions(scores: Scores, *, multi_label: bool) -> Targets:
    """The best class. With several labels, also every other that is more likely than not."""
    if multi_label:
        return scores >= np.minimum(scores.max(1, keepdims=True), 0.5)
    return (np.arange(scores.shape[1]) == scores.argmax(1)[:, None]) & np.isfinite(scores)


class Rates(NamedTuple):
    """In percent, for each class or each threshold. A rate of nothing is 0."""

    precision: NDArray[np.float64]
    recall: NDArray[np.float64]
    f1: NDArray[np.float64]

    @classmethod
    def of(cls, hits: NDArray[Any], chosen: NDArray[Any], wanted: NDArray[Any] | int) -> "Rates":
        def percent(part: NDArray[Any], whole: NDArray[Any] | int) -> NDArray[np.float64]:
            return 100 * part / np.maximum(whole, 1)

        return cls(percent(hits, chosen), percent(hits, wanted), percent(2 * hits, chosen + wanted))


def class_rates(chosen: Targets, targets: Targets) -> Rates:
    return Rates.of((chosen & targets).sum(0), chosen.sum(0), targets.sum(0))


def counts_above(
    scores: Scores, wanted: Targets, thresholds: NDArray[Any]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For one class: the positives, and all the videos, that score at least each threshold."""
    known = np.nan_to_num(scores, nan=-1)  # failed videos rank last
    hits = wanted.sum() - np.searchsorted(np.sort(known[wanted]), thresholds)
    chosen = len(known) - np.searchsorted(np.sort(known), thresholds)
    return hits, chosen


def average_precision(scores: Scores, wanted: Targets) -> float:
    """For one class: the precision at each of its videos, on average."""
    hits, chosen = counts_above(scores, wanted, np.nan_to_num(scores[wanted], nan=-1))
    return 100 * float((hits / chosen).mean())


def mean_average_precision(scores: Scores, targets: Targets) -> float:
    """Over the classes that have videos."""
    present = np.flatnonzero(targets.any(0))
    return fmean([average_precision(scores[:, c], targets[:, c]) for c in present] or [0])
