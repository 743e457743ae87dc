import json
import re
import tracemalloc
from dataclasses import replace
from fractions import Fraction
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from nlvideo import Prediction, UserError, load_model, predict, predict_stream, read_frames
from nlvideo.models.classifier import Classifier
from nlvideo.scoring.finding import intervals
from nlvideo.video import file
from nlvideo.video.encode import write_pictures
from tests.helpers import COLOURS, encode, full_decode, predictions_of, write_frame_folder


@pytest.fixture
def frames(colours):
    """Sixteen frames of each of red, blue, green and blue."""
    numbers = [*range(12), *range(4)]
    names = "red", "blue", "green", "blue"
    return np.concatenate([read_frames(colours / f"val/{n}/val0.mp4", numbers) for n in names])


def scores(predictions):
    return np.array([prediction.probabilities for prediction in predictions])


@pytest.mark.parametrize("crops", ["full", 3])
def test_a_videos_score_is_the_mean_over_its_views(crops, trained, colours):
    model, video = load_model(trained), colours / "val/red/val0.mp4"
    clips = torch.stack([read_frames(video, range(s, s + 7, 2), short_side=46) for s in (0, 5)])
    clips = (
        clips.permute(0, 4, 1, 2, 3) / 255 - torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1, 1)
    ) / torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1, 1)
    if crops == 3:
        clips = torch.cat([clips[..., left : left + 46] for left in (0, 4, 9)])
    (found,) = predict(trained, video, crops=crops)
    with torch.no_grad():
        assert_close(torch.from_numpy(found.probabilities), model.probabilities(clips).mean(0))
        assert_close(torch.from_numpy(found.features), model.features(clips).mean((0, 2, 3, 4)))


def test_predict_agrees_with_test_and_passes_a_damaged_file(trained, colours, cli):
    Path("bad.mp4").touch()
    said = cli(
        "predict", trained, "bad.mp4", colours / "val", "--json", "--features", "f.npy", code=1
    )
    bad, *found = json.loads(said.out)
    assert bad == {"video": "bad.mp4", "error": "it is empty"}
    for record, row in zip(found, predictions_of(trained), strict=True):
        assert record["predictions"][0] == {
            "class": row["prediction"],
            "score": pytest.approx(float(row["score"]), abs=1e-4),
        }
    assert np.isnan(np.load("f.npy")).all(1).tolist() == [True] + [False] * 6


def test_a_timeline_follows_the_video(trained, colours):
    parts = [read_frames(colours / f"val/{name}/val0.mp4", range(8)).numpy() for name in COLOURS]
    write_pictures(Path("long.mp4"), np.concatenate(parts), 30)
    windows = predict(trained, "long.mp4", timeline=True)
    assert [window.top(1)[0][0] for window in windows] == list(COLOURS)
    assert windows[-1].window == (0.533, 0.8)


def test_a_timelines_columns_keep_their_order(trained, frames, cli):
    write_pictures(Path("long.mp4"), frames, 30)
    said = cli("predict", trained, "long.mp4", "--timeline", "--precision", "bf16")
    orders = {tuple(re.findall(r"(\w+) [\d.]+%", line)) for line in said.out.splitlines()}
    assert orders == {("blue", "green", "red")}
    assert "Predicting in bf16" in said.err


@pytest.mark.parametrize(("fps", "step"), [(30, None), (30, 0.1), (12.5, 0.45), (60, 0.07)])
def test_frames_give_the_same_from_a_file_a_folder_memory_and_a_stream(fps, step, trained, frames):
    encode("a.mov", frames, "png", rate=Fraction(fps), pixels="rgb24")
    write_frame_folder("a", range(len(frames)), "frame_{}.png", frames.__getitem__)
    sources = ["a.mov", "a", frames, torch.from_numpy(frames)]
    whole = scores(predict(trained, sources, fps=fps))
    assert np.allclose(whole, whole[0], atol=1e-5)
    expected = predict(trained, "a.mov", timeline=True, step=step)
    in_memory = predict(trained, [frames], fps=fps, timeline=True, step=step)
    for found in in_memory, list(predict_stream(trained, iter(frames), fps=fps, step=step)):
        assert [p.window for p in found] == [p.window for p in expected]
        assert np.allclose(scores(found), scores(expected), atol=1e-5)


def test_a_stream_answers_at_once_and_keeps_few_frames(trained, frames):
    stream = predict_stream(trained, repeat(frames[0]), fps=30, step=2)
    assert next(stream).top(1)[0][0] == "red"
    tracemalloc.start()
    for _ in range(10):
        next(stream)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 60 * frames[0].nbytes  # of the 600 that have come


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frames: frames / 255, "has the type float64"),
        (lambda frames: frames.transpose(0, 3, 1, 2), "with the colours last"),
        (lambda frames: frames[..., 0], "has the shape"),
        (lambda frames: frames.tolist()[:2], "is a list, not an array"),
    ],
)
def test_frames_of_a_wrong_shape_or_type_are_named(change, message, trained, frames):
    with pytest.raises(UserError, match=message):
        predict(trained, [change(frames)], fps=30)
    with pytest.raises(UserError, match=message):
        list(predict_stream(trained, change(frames)))


def test_frames_that_clips_share_pass_the_first_layers_once(trained, frames, monkeypatch):
    model, seen = load_model(trained), []
    model.stem.register_forward_pre_hook(lambda _, x: seen.append(len(x[0]) * x[0].shape[2]))
    shared = predict(model, [frames[:16]], clips=10, crops=3), predict(model, [frames], step=2 / 30)
    assert sum(seen) == 3 * 16 + 32
    monkeypatch.setattr(Classifier, "per_frame_turns", lambda _: 0)
    plain = predict(model, [frames[:16]], clips=10, crops=3), predict(model, [frames], step=2 / 30)
    for one, other in zip(shared, plain, strict=True):
        assert np.allclose(scores(one), scores(other), atol=1e-5)


def test_events_are_found_in_one_pass_and_drawn_on_a_copy(trained, frames, cli, monkeypatch):
    write_pictures(Path("long.mp4"), frames, 30)
    calls, decode = [], file.decode
    monkeypatch.setattr(file, "decode", lambda *a: calls.append(1) or decode(*a))
    found = json.loads(cli("predict", trained, "long.mp4", "--find", "Blue", "--json").out)
    assert [(f["class"], f["start"], f["end"]) for f in found] == [
        ("blue", 0.533, 1.067),
        ("blue", 1.6, 2.133),
    ]
    assert (list(found[0]), len(calls)) == (["video", "class", "start", "end", "score"], 1)
    cli("predict", trained, "long.mp4", "--find", "blue", "-o", "labelled.mp4")
    corners = np.array(full_decode("labelled.mp4"))[:, 1, 1].astype(int)
    banner = np.abs(corners - (200, 30, 30)).sum(1) < 30
    assert banner[16:].tolist() == [True] * 16 + [False] * 16 + [True] * 16
    assert (
        cli("predict", trained, "long.mp4", "--find", "red", "--threshold", 1, "--json").out
        == "[]\n"
    )
    assert "Did you mean blue" in cli("predict", trained, "long.mp4", "--find", "blu", code=1).err


def test_overlapping_windows_merge_across_a_dip():
    first = Prediction(video="a", classes=["x"])
    windows = [
        replace(first, window=(start, start + 2), probabilities=np.array([score]))
        for start, score in enumerate([0.6, 0.1, 0.9, 0.1, 0.1, 0.1, 0.5])
    ]
    assert [found[1:] for found in intervals(windows, 0, 0.5)] == [(0, 4, 0.9), (6, 8, 0.5)]
