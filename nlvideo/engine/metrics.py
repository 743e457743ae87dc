"""Figures in percent, over one (videos, classes) matrix. A row of NaN is a video that failed."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from nlvideo.data.records import Video

Scores = NDArray[np.float32]
Targets = NDArray[np.bool_]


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
    hits, counts = np.bincount(labels, top_k(scores, targets, 1)), np.bincount(labels)
    return {int(c): 100 * float(hits[c] / counts[c]) for c in np.flatnonzero(counts)}


def confusion(scores: Scores, targets: Targets) -> NDArray[np.int64]:
    """Scored videos, by label (rows) and prediction."""
    scored, classes = np.isfinite(scores[:, 0]), scores.shape[1]
    cells = targets[scored].argmax(1) * classes + scores[scored].argmax(1)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def mean_average_precision(scores: Scores, targets: Targets) -> float:
    """Over the classes that have videos. Failed videos rank last."""
    precisions = []
    for column, wanted in zip(-np.nan_to_num(scores, nan=-1).T, targets.T, strict=True):
        if wanted.any():
            # At each positive: the positives that score at least as well, over all that do.
            found = np.sort(column[wanted])
            seen = np.searchsorted(np.sort(column), found, side="right")
            precisions.append((np.searchsorted(found, found, side="right") / seen).mean())
    return 100 * float(np.mean(precisions)) if precisions else 0.0
