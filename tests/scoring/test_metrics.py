import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sklearn

from nlvideo.scoring import intervals, metrics

RANDOM = np.random.default_rng(0)
SCORES, LABELS = RANDOM.random((200, 8), np.float32), RANDOM.integers(8, size=200)
ONE_HOT, SEVERAL = np.eye(8, dtype=bool)[LABELS], RANDOM.random((200, 8)) < 0.2


def test_accuracies_and_confusions_equal_scikit_learns():
    predicted = SCORES.argmax(1)
    assert metrics.summarise(SCORES, ONE_HOT, multi_label=False) == pytest.approx(
        {
            "top1": 100 * sklearn.accuracy_score(LABELS, predicted),
            "top5": 100 * sklearn.top_k_accuracy_score(LABELS, SCORES, k=5),
            "mean_class_accuracy": 100 * sklearn.balanced_accuracy_score(LABELS, predicted),
        }
    )
    cells = metrics.confusion(SCORES, ONE_HOT)
    matrix = [[cells[row, column] for column in range(8)] for row in range(8)]
    assert matrix == sklearn.confusion_matrix(LABELS, predicted).tolist()
    rates = metrics.class_rates(metrics.decisions(SCORES, multi_label=False), ONE_HOT)
    expected = sklearn.precision_recall_fscore_support(LABELS, predicted, average=None)[:3]
    assert np.allclose(rates, 100 * np.array(expected))


def test_curves_equal_scikit_learns_even_with_ties():
    tied = SCORES.round(1)
    expected = 100 * sklearn.average_precision_score(SEVERAL, tied)
    assert metrics.mean_average_precision(tied, SEVERAL) == pytest.approx(expected)
    precision, recall, thresholds = sklearn.precision_recall_curve(SEVERAL[:, 0], tied[:, 0])
    hits, chosen = metrics.counts_above(tied[:, 0], SEVERAL[:, 0], thresholds)
    rates = metrics.Rates.of(hits, chosen, SEVERAL[:, 0].sum())
    assert np.allclose(rates[:2], [100 * precision[:-1], 100 * recall[:-1]])


@pytest.mark.parametrize("right", [0, 7, 19, 20])
def test_the_interval_is_wilsons_and_repeated_clips_do_not_narrow_it(right):
    hits, groups = np.arange(20) < right, np.arange(20)
    expected = 100 * np.array(binomtest(right, 20).proportion_ci(method="wilson"))
    assert np.allclose(intervals.accuracy_interval(hits, groups), expected)
    assert np.allclose(intervals.accuracy_interval(hits.repeat(5), groups.repeat(5)), expected)


def test_the_interval_by_group_covers_the_true_accuracy():
    random, groups, covered = np.random.default_rng(0), np.arange(30).repeat(6), 0
    for _ in range(400):
        hits = random.random(len(groups)) < random.beta(1.6, 0.4, 30)[groups]  # its mean is 80%
        low, high = intervals.accuracy_interval(hits, groups)
        covered += low <= 80 <= high
    assert 0.92 <= covered / 400 <= 0.98
