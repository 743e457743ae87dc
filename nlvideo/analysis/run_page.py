"""The page that judges one run: its classes, thresholds, confusions and worst mistakes."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from nlvideo.analysis import page
from nlvideo.analysis.comparison import Comparison
from nlvideo.data.records import Video
from nlvideo.data.sampling import part_of
from nlvideo.errors import VideoError
from nlvideo.figures import drawing
from nlvideo.files import reading
from nlvideo.runs.folder import PREDICTIONS, SCORES
from nlvideo.runs.scores_file import StoredScores, read_scores
from nlvideo.scoring import metrics
from nlvideo.scoring.summary import summary
from nlvideo.video.picture import Window
from nlvideo.video.read import Request, open_source, read

_THRESHOLDS = np.array([0.05, *np.arange(1, 10) / 10, 0.95])
_MAX_WITH_THRESHOLDS, _MAX_IN_MATRIX, _MAX_CONFUSIONS = 20, 40, 50  # classes, classes, pairs
_MISTAKES, _STRIP_FRAMES, _STRIP_HEIGHT = 12, 6, 96
_ONLY_PREDICTIONS = (
    "This run stored only its predictions. For thresholds and mistakes, run `nlvideo test` on it, "
    "and report that."
)


@drawing()
def run_page(comparison: Comparison) -> str:
    (run,) = comparison.runs
    assert run.results
    sections = [page.heading(str(run.path)), *map(page.paragraph, summary(run.results))]
    if (run.path / SCORES).exists():
        stored = read_scores(run.path)
        sections += _classes(stored)
        if stored.multi_label or len(stored.classes) == 2:
            sections += _thresholds(stored)
        sections += [*_confusions(stored), *_mistakes(stored)]
    elif (run.path / PREDICTIONS).exists():
        stored = _from_predictions(run.path, multi_label="map" in run.results)
        sections += [*_classes(stored), *_confusions(stored)]
        sections.append(page.paragraph(_ONLY_PREDICTIONS))
    return page.document(comparison, [*sections, *page.learning_curves(comparison)])


def _classes(stored: StoredScores) -> list[str]:
    chosen = metrics.decisions(stored.probabilities, multi_label=stored.multi_label)
    rates = metrics.class_rates(chosen, stored.targets)
    sizes = stored.targets.sum(0)
    occurring = np.flatnonzero((chosen | stored.targets).any(0))
    rows = [(stored.classes[c], sizes[c], *(f"{rate[c]:.1f}" for rate in rates)) for c in occurring]
    return [
        page.heading("Classes"),
        page.table(("class", "videos", "precision, %", "recall, %", "F1, %"), rows),
    ]


def _thresholds(stored: StoredScores) -> list[str]:
    sizes = stored.targets.sum(0)
    shown = [c for c in np.argsort(-sizes, stable=True)[:_MAX_WITH_THRESHOLDS].tolist() if sizes[c]]
    sections = [
        page.heading("Thresholds"),
        page.paragraph(
            "A video is given a class when its score for that class reaches the threshold. Choose "
            "a row, and pass its threshold to the --threshold option of nlvideo predict. A "
            "threshold that is chosen on these videos will do a little worse on others."
        ),
        page.figure_image(_curves(stored, shown), "precision-recall and ROC curves"),
    ]
    for number in sorted(shown):
        scores = stored.probabilities[:, number]
        wanted = stored.targets[:, number]
        hits, chosen = metrics.counts_above(scores, wanted, _THRESHOLDS.astype(np.float32))
        rates = metrics.Rates.of(hits, chosen, sizes[number])
        rows = [
            (
                f"{threshold:g}",
                *(f"{rate[n]:.1f}" for rate in rates),
                chosen[n] - hits[n],
                sizes[number] - hits[n],
            )
            for n, threshold in enumerate(_THRESHOLDS)
        ]
        average = metrics.average_precision(scores, wanted)
        title = f"{stored.classes[number]}: average precision {average:.1f}%"
        header = "threshold", "precision, %", "recall, %", "F1, %", "false alarms", "missed"
        sections += [page.heading(title, 3), page.table(header, rows)]
    return sections


def _curves(stored: StoredScores, shown: list[int]) -> Figure:
    figure = Figure(figsize=(9, 3.8))
    precision_recall, roc = figure.subplots(1, 2)
    for number in shown:
        scores = stored.probabilities[:, number]
        wanted = stored.targets[:, number]
        falling = np.unique(scores[np.isfinite(scores)])[::-1]
        hits, chosen = metrics.counts_above(scores, wanted, falling)
        rates = metrics.Rates.of(hits, chosen, int(wanted.sum()))
        false_alarms = 100 * (chosen - hits) / max(int((~wanted).sum()), 1)
        name = stored.classes[number].encode(errors="replace").decode()
        precision_recall.step(
            [0, *rates.recall], [rates.precision[0], *rates.precision], label=f" {name}"
        )
        roc.plot([0, *false_alarms], [0, *rates.recall])
    limits = {"xlim": (-2, 102), "ylim": (-2, 102)}
    precision_recall.set(
        title="precision against recall", xlabel="recall, %", ylabel="precision, %", **limits
    )
    roc.set(title="ROC", xlabel="other videos taken for the class, %", ylabel="recall, %", **limits)
    figure.legend(loc="upper center", bbox_to_anchor=(0.5, -0.02), ncols=4)
    return figure


def _confusions(stored: StoredScores) -> list[str]:
    if stored.multi_label:
        return []
    cells = metrics.confusion(stored.probabilities, stored.targets)
    names = stored.classes
    if len(names) > _MAX_IN_MATRIX:
        wrong = [(names[a], names[b], count) for (a, b), count in cells.most_common() if a != b]
        header = "label", "prediction", "videos"
        return [
            page.heading("The commonest confusions"),
            page.table(header, wrong[:_MAX_CONFUSIONS]),
        ]
    lines = [page.cell("", "th") + "".join(page.cell(name, "th") for name in names)]
    for label, name in enumerate(names):
        counts = [cells[label, prediction] for prediction in range(len(names))]
        styles = [
            f"background: rgba(49, 130, 189, {0.7 * n / max(sum(counts), 1):.2f})" for n in counts
        ]
        row = (
            page.cell(count or "", style=style) for count, style in zip(counts, styles, strict=True)
        )
        lines.append(page.cell(name, "th") + "".join(row))
    return [
        page.heading("Confusion matrix"),
        page.paragraph("Each row is a label, and each column a prediction."),
        f'<table class="matrix">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>',
    ]


def _mistakes(stored: StoredScores) -> Iterator[str]:
    scores, targets = stored.probabilities, stored.targets
    wrong = metrics.decisions(scores, multi_label=stored.multi_label) & ~targets
    sureness = np.where(wrong, scores, 0)
    if stored.multi_label:  # a label that is missed is a mistake too
        sureness = np.where(targets & (scores < 0.5), 1 - scores, sureness)
    worst = [n for n in np.argsort(-sureness.max(1), stable=True)[:_MISTAKES] if sureness[n].any()]
    yield page.heading("The most confident mistakes")
    if not worst:
        yield page.paragraph("There are none.")
    for number in worst:
        video = stored.videos[number]
        culprit = int(sureness[number].argmax())
        labels = ", ".join(stored.classes[c] for c in np.flatnonzero(targets[number])) or "nothing"
        verdict = f"{stored.classes[culprit]} at {scores[number, culprit]:.1%}"
        yield page.paragraph(f"{video.title} is labelled {labels}, and was given {verdict}.")
        try:
            yield page.image(_strip(stored, video), "jpeg", video.title)
        except VideoError as error:
            yield page.paragraph(str(error))


def _strip(stored: StoredScores, video: Video) -> bytes:
    source = open_source(stored.root / video.name, stored.fps)
    part = part_of(source, video)
    size = source.timeline.display.scaled(_STRIP_HEIGHT)
    numbers = source.timeline.frames_at(np.linspace(part.earliest, part.latest, _STRIP_FRAMES))
    window = Window.centred(size, 2 * _STRIP_HEIGHT, 2 * _STRIP_HEIGHT)
    (frames,) = read(source, [Request(numbers.tolist(), window)])
    Image.fromarray(np.concatenate(frames, axis=1)).save(buffer := io.BytesIO(), "JPEG", quality=80)
    return buffer.getvalue()


def _from_predictions(path: Path, *, multi_label: bool) -> StoredScores:
    """A version-1 run kept each video's decision, but not its scores."""
    with reading(path / PREDICTIONS) as file:
        rows = list(csv.DictReader(file))
    columns = [
        [row[key].split(";") if multi_label else [row[key]] for row in rows]
        for key in ("label", "prediction")
    ]
    classes = sorted({name for column in columns for names in column for name in names} - {""})
    targets, chosen = (
        np.array([np.isin(classes, names) for names in column]) for column in columns
    )
    return StoredScores(
        videos=[Video(row["video"]) for row in rows],
        classes=classes,
        probabilities=np.where(chosen.any(1, keepdims=True), chosen, np.nan).astype(np.float32),
        targets=targets,
        multi_label=multi_label,
        root=path,
        fps=None,
    )
