"""95% confidence intervals, in percent. Clips of one group are not independent evidence."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nlvideo.data.records import Video
from nlvideo.scoring.metrics import Scores, Targets, mean_average_precision

_Z = 1.959964
_RESAMPLED_CELLS = 50_000_000  # bounds the time that the bootstrap takes on a large data set


def group_numbers(videos: Sequence[Video]) -> NDArray[np.intp]:
    """A video without a group shares one only with other parts of its file."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(v.group or (v.name,), len(numbers)) for v in videos])


def accuracy_interval(hits: NDArray[np.bool_], groups: NDArray[np.intp]) -> tuple[float, float]:
    """Wilson's interval, for as many independent videos as would vary as much as the groups do."""
    sizes, rate = np.bincount(groups), float(hits.mean())
    worth = float(len(sizes))  # if all of a group's clips are right or wrong together
    if len(sizes) > 1 and 0 < rate < 1:
        residuals = np.bincount(groups, hits) - rate * sizes
        variance = float((residuals**2).sum()) / len(hits) ** 2
        worth = min(rate * (1 - rate) / max(variance, 1e-18), len(hits))
    centre = rate + _Z**2 / (2 * worth)
    spread = _Z * math.sqrt(rate * (1 - rate) / worth + _Z**2 / (4 * worth**2))
    low, high = (100 * (centre + sign * spread) / (1 + _Z**2 / worth) for sign in (-1, 1))
    return (low if rate else 0.0), (high if rate < 1 else 100.0)


def map_interval(scores: Scores, targets: Targets, groups: NDArray[np.intp]) -> tuple[float, float]:
    """A bootstrap over the groups."""
    random, count = np.random.default_rng(0), groups.max() + 1
    values = []
    for _ in range(min(max(_RESAMPLED_CELLS // scores.size, 40), 200)):
        times_drawn = np.bincount(random.integers(count, size=count), minlength=count)
        rows = np.repeat(np.arange(len(groups)), times_drawn[groups])
        values.append(mean_average_precision(scores[rows], targets[rows]))
    low, high = np.percentile(values, [2.5, 97.5]).tolist()
    return low, high
