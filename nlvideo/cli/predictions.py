"""Show predictions as they come, as lines or as JSON, and keep their features."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nlvideo.cli import console
from nlvideo.engine.predict import Prediction
from nlvideo.errors import VideoError
from nlvideo.files import replacing


def show_predictions(
    predictions: Iterator[Prediction], top: int, as_json: bool, features: Path | None
) -> bool:
    """Returns whether every video could be read."""
    rows, failed = [], set()
    for number, prediction in enumerate(predictions):
        if prediction.error and prediction.video not in failed:
            failed.add(prediction.video)
            console.complain(VideoError(prediction.video, prediction.error))
        if as_json:
            print("," if number else "[", json.dumps(_record(prediction, top)), flush=True)
        elif not prediction.error:
            window = " {:.2f}-{:.2f} s".format(*prediction.window) if prediction.window else ""
            scores = ", ".join(f"{name} {score:.1%}" for name, score in prediction.top(top))
            console.say(f"{prediction.video}{window}: {scores}")
        if features:
            rows.append(prediction.features)
    if as_json:
        print("]")
    if features and (found := next((row for row in rows if row is not None), None)) is not None:
        with replacing(features) as partial, partial.open("wb") as file:
            np.save(file, [np.full_like(found, np.nan) if row is None else row for row in rows])
    return not failed


def _record(prediction: Prediction, top: int) -> dict[str, object]:
    record: dict[str, object] = {"video": str(prediction.video)}
    if prediction.window:
        record["start"], record["end"] = prediction.window
    if prediction.error:
        return record | {"error": prediction.error}
    scores = [{"class": name, "score": round(score, 6)} for name, score in prediction.top(top)]
    return record | {"predictions": scores}
