"""Score a list of videos: each exactly once, whatever the number of ranks."""

from contextlib import closing
from typing import NamedTuple

import numpy as np

from nlvideo.data.records import Dataset, VideoList
from nlvideo.errors import Stopped, WorkerDied
from nlvideo.events import Progress, emit
from nlvideo.scoring.scorer import Floats, Scorer
from nlvideo.signals import StopRequest


class Evaluation(NamedTuple):
    probabilities: Floats  # (videos, classes); the row of a video that failed is NaN
    failures: dict[str, str]  # causes, by title
    failed: int
    flaws: dict[str, str]  # of videos that were scored all the same, by name


def evaluate(
    scorer: Scorer, dataset: Dataset, videos: VideoList, task: str, stop: StopRequest
) -> Evaluation:
    mine: dict[int, Floats | str] = {}
    flaws: dict[str, str] = {}
    interruption: BaseException | None = None
    try:
        with closing(scorer.each(dataset.open, videos)) as results:
            for number, result in results:
                mine[number] = result if isinstance(result, str) else result.probabilities.copy()
                if not isinstance(result, str) and result.flaw:
                    flaws[videos[number].name] = result.flaw
                emit(Progress(task, number + 1, len(videos)))
                if stop.signal:
                    break
    except WorkerDied as error:
        interruption = error
    interruption = Stopped(stop.signal) if stop.signal else interruption
    if interruption := next(filter(None, scorer.world.gather(interruption)), None):
        raise interruption
    probabilities = np.full((len(videos), len(scorer.model.classes)), np.nan, np.float32)
    causes, counted = {}, 0
    for outcomes, their_flaws in scorer.world.gather((mine, flaws)):
        flaws, counted = flaws | their_flaws, counted + len(outcomes)
        for number, outcome in outcomes.items():
            if isinstance(outcome, str):
                causes[number] = outcome
            else:
                probabilities[number] = outcome
    assert counted == len(videos)
    failures = {videos[number].title: causes[number] for number in sorted(causes)}
    return Evaluation(probabilities, failures, len(causes), flaws)
