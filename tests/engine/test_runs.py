"""Whole runs, in this process."""

import csv
import errno
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from nlvideo import load_model, predict, read_frames
from nlvideo.engine.step import Learner
from nlvideo.video.encode import write_pictures
from tests.helpers import (
    COLOURS,
    TINY,
    assert_same_run,
    log_of,
    results_of,
    weights_of,
    write_colour_classes,
)


@pytest.fixture
def train(cli, colours):
    return lambda *keys, code=0: cli(
        "train", *TINY, f"data.root={colours}", "run.dir=run", *keys, code=code
    )


@pytest.fixture
def at_step(monkeypatch):
    """Do something once, just before a step."""

    def arrange(when, action):
        original, pending = Learner.step, [action]

        def step(self, batches, step, steps):
            if step == when and pending:
                pending.pop()(self)
            return original(self, batches, step, steps)

        monkeypatch.setattr(Learner, "step", step)

    return arrange


def predictions_of(folder):
    with Path(folder, "predictions.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_run_learns_and_fills_its_folder(trained):
    results = results_of(trained)
    assert (results["top1"], "top5" in results) == (100, False)
    assert results["videos"] == {"listed": 6, "scored": 6, "failed": 0}
    assert all(row["label"] == row["prediction"] for row in predictions_of(trained))
    assert (trained / "confusion.png").read_bytes().startswith(b"\x89PNG")
    assert torch.load(trained / "resume.pt", weights_only=True)["position"]["step"] == 75
    assert load_model(trained / "best.safetensors").classes == ["blue", "green", "red"]


@pytest.mark.parametrize(
    ("number", "step", "keys"),
    [
        (signal.SIGTERM, 3, ["train.optimizer=sgd", "train.mixup=0.5", "data.flip=true"]),
        (signal.SIGINT, 2, ["train.bn=precise", "train.micro_batch=2"]),
        (signal.SIGUSR2, 5, []),
    ],
)
def test_a_stopped_run_resumes_to_the_same_bits(number, step, keys, train, at_step):
    train(*keys, "run.dir=unbroken")
    at_step(step, lambda _: signal.raise_signal(number))
    assert f"Stopped by {number.name}" in train(*keys, code=128 + number).err
    assert f"Resuming from step {step + 1}" in train(*keys, "run.workers=1").err
    assert_same_run("run", "unbroken")
    events = EventAccumulator("run").Reload().Scalars("train/loss")
    assert [event.step for event in events] == [3, 6]
    assert "already finished" in train(*keys).err


def test_a_full_disk_costs_no_checkpoint(train, at_step, monkeypatch):
    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[:1000])
        raise OSError(errno.ENOSPC, "No space left on device")

    keys = "run.save_minutes=0", "run.log_steps=1"
    train(*keys, "run.dir=unbroken")
    with monkeypatch.context() as patch:
        at_step(4, lambda _: patch.setattr(Path, "write_bytes", write_half))
        assert "resume.pt: No space left" in train(*keys, code=1).err
    assert not list(Path("run").glob("*.partial"))
    assert "Resuming from step 4" in train(*keys).err
    assert_same_run("run", "unbroken")


def test_a_lasting_nan_stops_the_run_and_spoils_nothing(train, at_step):
    at_step(
        4, lambda learner: learner.model.head.register_forward_hook(lambda m, x, y: y * torch.nan)
    )
    assert "diverged" in train("train.epochs=9", "run.save_minutes=0", code=1).err
    saved = torch.load("run/resume.pt", weights_only=True)
    assert saved["position"]["step"] == 4
    tensors = [*saved["model"].values(), *load_model("run/best.safetensors").parameters()]
    assert all(tensor.isfinite().all() for tensor in tensors)
    assert "diverged" in Path("run/error.txt").read_text()


def test_another_recipe_or_split_is_refused_but_moved_data_is_not(train, colours, cli):
    train()
    assert "train.lr was 0.003, now 0.5" in train("train.lr=0.5", code=1).err
    shutil.copytree(colours, "moved")
    assert "already finished" in train("data.root=moved").err
    assert (
        "training run"
        in cli("test", "checkpoint=run", "data.root=moved", "run.dir=run", code=1).err
    )
    Path("moved/train/red/train0.mp4").unlink()
    assert "videos or their labels have changed" in train("data.root=moved", code=1).err
    Path("config.yaml").write_text("mine")
    assert "could be overwritten" in train("run.dir=.", code=1).err
    assert not Path("run/error.txt").exists()


def test_damaged_videos_are_named_once_and_counted(train, colours):
    shutil.copytree(colours, "data")
    for name in "train/red/bad.mp4", "val/red/=worse.mp4":
        Path("data", name).write_text("no video")
    said = train("data.root=data").err
    assert said.count("bad.mp4") == said.count("=worse.mp4") == 1
    results = results_of("run")
    assert results["videos"] == {"listed": 7, "scored": 6, "failed": 1}
    hits = sum(row["label"] == row["prediction"] for row in predictions_of("run"))
    assert results["top1"] == pytest.approx(100 * hits / 7)
    for number in range(4):
        Path(f"data/train/blue/{number}.mp4").touch()
    assert "5 of 17 training videos" in train("data.root=data", "run.dir=other", code=1).err


def test_two_classes_alone_are_split_and_never_tested_on_training_videos(train, cli):
    write_colour_classes(Path("data"), [("", 3)], dict(list(COLOURS.items())[:2]))
    train("data.root=data", "train.batch_size=8")
    assert (
        "Left out 4 videos" in cli("test", "checkpoint=run", "data.root=data", "run.dir=test").err
    )
    assert predictions_of("test") == predictions_of("run")


def test_classes_are_matched_by_name(trained, colours, cli):
    shutil.copytree(colours / "val/red", "data/Red")
    cli("test", f"checkpoint={trained}", "data.root=data", "run.dir=test", "test.crops=3")
    assert (results_of("test")["top1"], results_of("test")["protocol"]["clips"]) == (100, 2)
    Path("data/Red").rename("data/reed")
    assert "Did you mean red" in cli("test", f"checkpoint={trained}", "data.root=data", code=1).err
    assert not list(Path().glob("runs/*"))


def test_starting_from_a_checkpoint_takes_its_model(trained, colours, cli):
    keys = (
        f"init={trained}",
        f"data.root={colours}",
        "train.steps=1",
        "train.lr=0",
        "train.bn=frozen",
    )
    said = cli(
        "train", *keys, "experiment=small", "nl.at=[res3.0,res4.0]", "clip.stride=1", "run.dir=run"
    ).err
    assert "added, as identities: res4.0" in said
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (config["model"], config["clip"]["crop"], config["clip"]["stride"]) == (
        "c2d_tiny",
        32,
        1,
    )
    clips = torch.randn(1, 3, 4, 32, 32)
    assert_close(load_model("run")(clips), load_model(trained)(clips))
    assert "res4.0.non_local.norm.weight" not in weights_of("run")
    assert "dropped: res3.0" in cli("train", *keys, "nl.at=none").err


def test_several_labels_are_scored_by_map(train, colours):
    Path("data").mkdir()
    for split in "train", "val":
        videos = sorted(colours.glob(f"{split}/*/*.mp4"))
        rows = [f"{v},{v.parent.name}{';cold' * (v.parent.name != 'red')}" for v in videos]
        Path(f"data/{split}.csv").write_text("\n".join(["path,labels", *rows]))
    train(
        "data=list", "data.root=data", "train.epochs=20", "train.val_epochs=20", "train.dropout=0"
    )
    assert results_of("run")["map"] > 90
    assert predict("run", colours / "val/blue/val0.mp4")[0].probabilities.sum() > 1.2
    assert "val_map" in log_of("run")[-1]


@pytest.mark.parametrize("crops", ["full", 3])
def test_a_videos_score_is_the_mean_over_its_views(crops, trained, colours):
    model, video = load_model(trained), colours / "val/red/val0.mp4"
    clips = torch.stack([read_frames(video, range(s, s + 7, 2), short_side=37) for s in (0, 5)])
    clips = (
        clips.permute(0, 4, 1, 2, 3) / 255 - torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1, 1)
    ) / torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1, 1)
    if crops == 3:
        clips = torch.cat([clips[..., left : left + 37] for left in (0, 3, 7)])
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
