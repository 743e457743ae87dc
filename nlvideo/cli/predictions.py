"""Show predictions as they come, as lines or as JSON, and write what else was asked for."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nlvideo.cli import console
from nlvideo.errors import VideoError
from nlvideo.files import replacing
from nlvideo.scoring.finding import Interval, class_number, intervals
from nlvideo.scoring.predict import Input, Prediction, Predictor
from nlvideo.video.read import open_source


@dataclass(frozen=True, kw_only=True)
class Wanted:
    top: int
    as_json: bool
    find: str | None
    threshold: float
    features: Path | None
    labelled: Path | None


def show_predictions(
    predictor: Predictor, inputs: list[Input], fps: float | None, wanted: Wanted
) -> bool:
    """It gives whether every video could be read."""
    number = None if wanted.find is None else class_number(wanted.find, predictor.classes)
    rows: list[Any] = []
    captions: list[tuple[float, float, str, int, float]] = []
    failed: list[Prediction] = []

    def noted(predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        for prediction in predictions:
            if prediction.error:
                failed.append(prediction)
                console.complain(VideoError(prediction.video, prediction.error))
            elif wanted.labelled and prediction.window and number is None:
                ((name, score),) = prediction.top(1)
                captions.append((*prediction.window, name, predictor.classes.index(name), score))
            if wanted.features:
                rows.append(prediction.features)
            yield prediction

    def found(
        predictions: Iterable[Prediction], number: int
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        name = predictor.classes[number]
        for interval in intervals(predictions, number, wanted.threshold):
            captions.append((interval.start, interval.end, name, number, interval.score))
            yield _interval(interval, name)

    with closing(predictor.predictions(inputs, fps)) as predictions:
        if number is None:
            _show((_prediction(p, wanted.top) for p in noted(predictions)), wanted.as_json)
        elif not _show(found(noted(predictions), number), wanted.as_json):
            console.note(
                f"No window reaches the threshold of {wanted.threshold:g} for {wanted.find}."
            )
    if wanted.features:
        _save_features(rows, wanted.features)
    if wanted.labelled and not failed:
        from nlvideo.analysis.labelled_video import Caption, write_labelled  # slow to import

        source = open_source(Path(str(inputs[0])), fps)
        write_labelled(
            source, list(map(Caption._make, captions)), wanted.labelled, alert=number is not None
        )
        console.note(f"Wrote {wanted.labelled}.")
    return not failed


def _show(results: Iterable[tuple[str, dict[str, Any]]], as_json: bool) -> int:
    """Each result has a line and a record. It gives their number."""
    count = 0
    for count, (line, record) in enumerate(results, start=1):
        if as_json:
            print("," if count > 1 else "[", json.dumps(record), flush=True)
        elif line:
            console.say(line)
    if as_json:
        print("]" if count else "[]")
    return count


def _prediction(prediction: Prediction, top: int) -> tuple[str, dict[str, Any]]:
    record: dict[str, Any] = {"video": str(prediction.video)}
    if prediction.error:
        return "", record | {"error": prediction.error}
    place, best = str(prediction.video), prediction.top(top)
    columns = best
    if prediction.window:
        record["start"], record["end"] = prediction.window
        place += " {:.2f}-{:.2f} s".format(*prediction.window)
        columns = sorted(best, key=lambda pair: prediction.classes.index(pair[0]))
    record["predictions"] = [{"class": name, "score": round(score, 6)} for name, score in best]
    return f"{place}: {', '.join(f'{name} {score:.1%}' for name, score in columns)}", record


def _interval(interval: Interval, name: str) -> tuple[str, dict[str, Any]]:
    video, start, end, score = interval
    record = {
        "video": str(video),
        "class": name,
        "start": start,
        "end": end,
        "score": round(score, 6),
    }
    return f"{video} {start:.2f}-{end:.2f} s: {name} {score:.1%}", record


def _save_features(rows: list[Any], path: Path) -> None:
    if (found := next((row for row in rows if row is not None), None)) is not None:
        with replacing(path) as partial, partial.open("wb") as file:
            np.save(file, [np.full_like(found, np.nan) if row is None else row for row in rows])
