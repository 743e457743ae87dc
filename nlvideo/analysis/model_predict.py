"""Name the action in videos, with the ONNX model that `nlvideo export` wrote beside this script.

    python model_predict.py a.mp4 b.mp4 [--top 3]

It needs only onnxruntime, av and numpy, and it prints what `nlvideo predict --json` would.
Exporting again replaces this file, so make your changes in a copy.
"""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
import onnxruntime


def open_video(path: str) -> Any:
    # PyAV 18 would refuse a file whose tags are not UTF-8. Later releases dropped the argument.
    lenient: Any = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
    return av.open(f"file:{path}", options={"protocol_whitelist": "file"}, **lenient)


def decode(path: str) -> Iterator[Any]:
    """Each frame in order, passing over damaged packets as a player does."""
    with open_video(path) as container:
        for packet in container.demux(container.streams.best("video")):
            with suppress(av.FFmpegError):
                yield from packet.decode()


def read_timing(path: str) -> tuple[np.ndarray, float, float, float]:
    """When each frame appears, the usual step, the video's length, and the shape of its pixels."""
    with open_video(path) as container:
        if not (stream := container.streams.best("video")):
            raise ValueError("it has no video stream")
        rate, aspect = float(stream.guessed_rate or 25), float(stream.sample_aspect_ratio or 1)
        longest_step = 10 if container.format.name in ("mpegts", "mpeg") else math.inf
    frames = [(f.time, (f.duration or 0) * (f.time_base or 0)) for f in decode(path)]
    if not frames:
        raise ValueError("it has no frames")
    steps = np.diff(np.sort(np.array([time for time, _ in frames], float)))
    usable = (steps > 0) & (steps < longest_step)  # any other is a jump of the camera's clock
    usual = float(np.sort(steps[usable])[usable.sum() // 2]) if usable.any() else 1 / rate
    times = np.concatenate([[0], np.where(usable, steps, usual).cumsum()])
    held = float(frames[-1][1])
    return times, usual, times[-1] + (held if held > 1.5 * usual else usual), aspect


def choose_clips(
    times: np.ndarray, step: float, length: float, clip: Any, count: Any
) -> np.ndarray:
    """Frame numbers (clips, frames), spread evenly over the video."""
    spacing = clip["stride"] / clip["fps"]
    frames = np.arange(clip["frames"])
    segments = clip["sampling"] == "segments"
    if count == "auto":
        covering = math.ceil(length / (spacing * len(frames)) - 1e-3)
        count = 1 if segments else min(max(covering, 1), 10)
    middles = (np.arange(count)[:, None] + 0.5) / count
    if segments:
        seconds = (frames + middles) / len(frames) * length - step / 2
    else:
        places = middles if count == 1 else np.linspace(0, 1, count)[:, None]
        seconds = places * max(length - step - spacing * frames[-1], 0) + frames * spacing
    return np.maximum(np.searchsorted(times, seconds + 0.49 * step, side="right") - 1, 0)


def read_pictures(
    path: str, numbers: set[int], short_side: int, aspect: float
) -> dict[int, np.ndarray]:
    """Upright RGB pictures in square pixels, by their numbers."""
    pictures = {}
    for number, frame in zip(range(max(numbers) + 1), decode(path), strict=False):
        if number == 0:  # its size and its rotation hold for the whole video
            shown_width = round(frame.width * aspect)
            factor = short_side / min(frame.height, shown_width)
            width = round(shown_width * factor)
            height = round(frame.height * factor)
            matrix = frame.side_data.get("DISPLAYMATRIX")
            turn = np.frombuffer(matrix, np.int32).tolist() if matrix else [1, 0, 0, 0, 1]
            a, b, _, c, d = turn[:5]
        if number in numbers:
            if frame.format.name in ("yuv420p", "yuvj420p"):  # scaled first, as in training
                frame = frame.reformat(width, height, threads=1)
            picture = frame.reformat(width, height, "rgb24", threads=1).to_ndarray()
            if abs(b) > abs(a):
                picture = picture.swapaxes(0, 1)[:: -1 if b < 0 else 1, :: -1 if c < 0 else 1]
            else:
                picture = picture[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
            pictures[number] = picture
    return pictures


def crop_views(frames: np.ndarray, crops: Any, crop: int, short_side: int) -> list[np.ndarray]:
    """The middle of (frames, height, width, 3): as it is, or as three squares."""
    longest = {"full": 2 * short_side, 3: 3 * short_side, 1: crop}[crops]
    top, left = (max(side - longest, 0) // 2 for side in frames.shape[1:3])
    frames = frames[:, top : top + longest, left : left + longest]
    if crops != 3:
        return [frames]
    axis = 1 if frames.shape[1] > frames.shape[2] else 2
    slack = frames.shape[axis] - short_side
    return [frames.take(range(start, start + short_side), axis) for start in (0, slack // 2, slack)]


def predict(session: Any, path: str) -> np.ndarray:
    """Each class's probability: the mean over all clips and crops."""
    metadata = session.get_modelmeta().custom_metadata_map
    clip = json.loads(metadata["preprocessing"])
    test = json.loads(metadata["test"])
    times, step, length, aspect = read_timing(path)
    every_clip = choose_clips(times, step, length, clip, test["clips"])
    pictures = read_pictures(path, set(every_clip.flat), test["short_side"], aspect)
    mean, deviation = np.float32(clip["mean"]), np.float32(clip["std"])
    scores, weights = [], []
    for numbers, repeats in zip(*np.unique(every_clip, axis=0, return_counts=True), strict=True):
        frames = np.stack([pictures[number] for number in numbers])
        for view in crop_views(frames, test["crops"], clip["crop"], test["short_side"]):
            normalised = (view / np.float32(255) - mean) / deviation
            batch = normalised.transpose(3, 0, 1, 2)[None]
            (probabilities,) = session.run(["probabilities"], {"clips": batch})
            scores.append(probabilities[0])
            weights.append(repeats)
    return np.average(scores, axis=0, weights=weights)


def main() -> None:
    parser = argparse.ArgumentParser(description="Name the action in videos.")
    parser.add_argument("videos", nargs="+")
    parser.add_argument("--top", type=int, default=5, help="how many classes to show")
    arguments, script = parser.parse_args(), Path(__file__)
    model = script.with_name(script.name.removesuffix("_predict.py") + ".onnx")
    if not model.exists():
        parser.error(f"{model} is missing; keep it beside this script")
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    records: list[dict[str, Any]] = []
    for path in arguments.videos:
        try:
            scores = predict(session, path)
        except (av.FFmpegError, ValueError) as error:
            records.append({"video": path, "error": str(error)})
            continue
        best = np.argsort(-scores, kind="stable")[: arguments.top]
        guesses = [{"class": classes[n], "score": round(float(scores[n]), 6)} for n in best]
        records.append({"video": path, "predictions": guesses})
    print(json.dumps(records, indent=2))
    sys.exit(any("error" in record for record in records))


if __name__ == "__main__":
    main()
