"""Frozen layers run once for each clip, and the store of their outputs never changes a result."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import nlvideo
from nlvideo import Progress, create_model, predict, read_frames, save_model
from nlvideo.data import store
from nlvideo.scoring.frozen import FrozenLayers
from nlvideo.training import learner
from nlvideo.video.encode import write_pictures
from tests.helpers import assert_same_run, awaken, train, weights_of, write_scene
from tests.tiny_models import write_transformer

FROZEN = "init=start.safetensors", "nl.at=res4", "train.freeze=res3", "train.views=2"
FROZEN += "train.augment=colour", "data.flip=true"
CLIPS = 12 * 2 + 6 * 3  # two views of each training video; one to validate and two to test the rest


@pytest.fixture(autouse=True)
def start(isolated):
    save_model(awaken(create_model("c2d_tiny", 3)), "start.safetensors")


@pytest.fixture
def computed(monkeypatch):
    calls, compute = [], FrozenLayers._compute
    monkeypatch.setattr(FrozenLayers, "_compute", lambda *a: calls.append(1) or compute(*a))
    return calls


def scores_of(folder):
    return np.load(Path(folder, "scores.npz"))["probabilities"]


def assert_same_result(one, other):
    assert_same_run(one, other)
    assert np.array_equal(scores_of(one), scores_of(other))


def test_an_empty_a_full_a_damaged_and_a_tiny_store_agree(colours, computed, monkeypatch, cli):
    train(colours, "empty", *FROZEN)
    assert len(computed) == CLIPS
    assert f"holds {CLIPS} clips" in cli("store").out
    train(colours, "full", *FROZEN, "run.workers=1")
    train(colours, "another job", *FROZEN, "seed=1", "nl.f=gaussian", "train.epochs=3")
    assert len(computed) == CLIPS
    cut, flipped, replaced, other, *_ = store.store_folder().glob("*/*")
    os.truncate(cut, 100)
    flipped.write_bytes(flipped.read_bytes()[:500] + b"?!" + flipped.read_bytes()[502:])
    shutil.copy(other, replaced)
    train(colours, "damaged", *FROZEN)
    assert len(computed) == CLIPS + 3
    assert "holds 0 clips" in cli("store", "--clear").out
    monkeypatch.setenv("NLVIDEO_STORE_GIB", str(30_000 / 2**30))
    train(colours, "tiny", *FROZEN)
    assert 0 < sum(found.bytes for found in store.usage()) <= 30_000
    for folder in "full", "damaged", "tiny":
        assert_same_result(folder, "empty")


def test_jobs_that_fill_the_store_at_once_agree_with_one_alone(colours):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: train(colours, name, *FROZEN), "ab"))
    store.clear()
    train(colours, "alone", *FROZEN)
    assert_same_result("a", "alone")
    assert_same_result("b", "alone")


def test_changed_weights_or_footage_are_computed_again(colours, computed):
    shutil.copytree(colours, "data")
    train("data", "first", *FROZEN)
    write_scene("data/train/red/train0.mp4", 0)
    train("data", "other footage", *FROZEN)
    assert len(computed) == CLIPS + 2
    save_model(awaken(create_model("c2d_tiny", 3)), "start.safetensors")
    train("data", "other weights", *FROZEN)
    assert len(computed) == 2 * CLIPS + 2


def test_the_store_gives_what_running_the_whole_network_gives(colours, monkeypatch):
    train(colours, "stored", *FROZEN, "train.optimizer=sgd")
    monkeypatch.setattr(learner, "frozen_turns", lambda _: 0)
    train(colours, "whole", *FROZEN, "train.optimizer=sgd")
    assert_close(weights_of("stored"), weights_of("whole"), rtol=1e-3, atol=1e-5)
    assert np.allclose(scores_of("stored"), scores_of("whole"), atol=1e-4)


def test_the_slow_epochs_that_fill_the_store_count_down_on_their_own(colours):
    events = []
    train(colours, "run", *FROZEN, "train.epochs=3", "train.batch_size=12", on_event=events.append)
    shown = [e for e in events if isinstance(e, Progress) and e.task.startswith("train")]
    assert [(event.done, event.total) for event in shown] == [(1, 2), (2, 2), (3, 3)]
    assert shown[0].task != shown[-1].task


def test_a_run_stopped_in_its_closing_test_keeps_frozen_weights_once_and_resumes(colours):
    def stop_the_test(event):
        if isinstance(event, Progress) and event.task == "test":
            signal.raise_signal(signal.SIGTERM)

    keys = *FROZEN, "train.ema=0.9", "train.epochs=1"
    train(colours, "unbroken", *keys)
    assert Path("unbroken/best.safetensors").samefile("unbroken/model.safetensors")
    with pytest.raises(KeyboardInterrupt):
        train(colours, "run", *keys, on_event=stop_the_test)
    assert "stem.conv.weight" not in torch.load("run/resume.pt")["model"]
    train(colours, "run", *keys)
    assert_same_result("run", "unbroken")


def test_the_transfer_recipe_tells_a_video_from_its_reverse(colours):
    """X-CLIP itself does not know the order of its frames."""
    write_transformer("xclip")
    for split, number in [("val", 0), ("val", 1), *(("train", number) for number in range(4))]:
        ends = [colours / split / name / f"{split}{number}.mp4" for name in ("red", "blue")]
        frames = np.concatenate([read_frames(path, range(8)) for path in ends])
        for name, step in ("forwards", 1), ("backwards", -1):
            write_pictures(Path(f"data/{split}/{name}/{number}.mp4"), frames[::step], 30)
    keys = {"experiment": "transfer", "model": "hf/xclip", "data.root": "data", "train.epochs": 150}
    assert nlvideo.train(keys | {"train.val_epochs": 150}).results["top1"] == 100


def test_the_transfer_recipe_learns_and_predicts_as_it_tested(colours, cli):
    write_transformer("xclip")
    cli("train", "experiment=transfer", "model=hf/xclip", f"data.root={colours}", "run.dir=run")
    found = np.array([result.probabilities for result in predict("run", colours / "val")])
    assert np.allclose(found, scores_of("run"), atol=1e-4)
    assert found.argmax(1).tolist() == [0, 0, 1, 1, 2, 2]
    assert any("non_local" in key for key in weights_of("run"))
