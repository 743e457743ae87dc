"""Find where one class occurs, by merging the windows of a timeline."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nlvideo.data.labels import loosely, nfc
from nlvideo.errors import require_choice
from nlvideo.scoring.predict import Prediction


class Interval(NamedTuple):
    video: Path | str
    start: float  # seconds
    end: float
    score: float  # of its best window


def class_number(name: str, classes: Sequence[str]) -> int:
    alike = [known for known in classes if loosely(known) == loosely(name)]
    name = alike[0] if len(alike) == 1 else nfc(name)
    require_choice("--find", name, classes)
    return classes.index(name)


def intervals(windows: Iterable[Prediction], number: int, threshold: float) -> Iterator[Interval]:
    """Windows that reach the threshold are merged if they touch, overlap or are neighbours."""
    current, previous_counted = None, False
    for window in windows:
        if window.probabilities is None or window.window is None:
            continue
        (start, end) = window.window
        score = float(window.probabilities[number])
        same_recording = current and window.video == current.video and start >= current.start
        if current and not (same_recording and (previous_counted or start <= current.end)):
            yield current
            current = None
        if previous_counted := score >= threshold:
            first = current or Interval(window.video, start, end, score)
            current = first._replace(end=end, score=max(first.score, score))
    if current:
        yield current
