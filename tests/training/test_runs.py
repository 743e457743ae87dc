"""Whole runs, in this process."""

import errno
import os
import re
import shlex
import shutil
import signal
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from nlvideo import load_model, predict
from nlvideo.data.training_clips import TrainingClips
from nlvideo.training import validation
from nlvideo.training.learner import Learner
from nlvideo.training.validation import Validation
from tests.helpers import (
    COLOURS,
    TINY,
    assert_same_run,
    log_of,
    make,
    predictions_of,
    results_of,
    weights_of,
    write_colour_classes,
)


@pytest.fixture
def train(cli, colours):
    return lambda *keys, code=0: cli(
        "train", *TINY, f"data.root={colours}", "run.dir=run", *keys, code=code
    )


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
        (signal.SIGTERM, 1, ["train.multigrid=true", "train.ema=0.9", "train.layer_decay=0.8"]),
        (signal.SIGTERM, 3, ["train.augment=randaugment", "train.views=2", "train.freeze=res2"]),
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


def test_gradients_that_are_never_finite_end_the_run_though_the_loss_is_finite(train, at_step):
    at_step(0, lambda learner: learner.model.head.bias.register_hook(lambda g: g * torch.inf))
    assert "6 of its gradients were not finite" in train(code=1).err


def test_one_bad_last_step_is_skipped_and_counted(train, at_step):
    at_step(5, lambda learner: learner.model.head.bias.register_hook(lambda g: g * torch.nan))
    assert "1 of 6 updates were skipped" in train().err
    assert results_of("run")["training"]["skipped_steps"] == 1


@pytest.mark.parametrize("failure", ["worker", "memory"])
def test_a_killed_worker_or_a_lack_of_memory_is_one_line_and_a_saved_run(failure, train, at_step):
    def fail(_):
        if failure == "memory":
            torch.empty(1 << 50)
        os.kill(children[-1], signal.SIGKILL)

    keys, children, fork = ("run.workers=1", "train.epochs=3"), [], os.fork
    train(*keys, "run.dir=unbroken")
    at_step(1, fail)
    with patch.object(os, "fork", lambda: children.append(fork()) or children[-1]):
        assert re.fullmatch("Error: .*memory.*", train(*keys, code=1).err.splitlines()[-1])
    assert "Resuming from step" in train(*keys).err
    assert_same_run("run", "unbroken")


def test_the_best_weights_are_those_of_the_best_validation(train, monkeypatch):
    scores, heads, run = iter([50.0, 90.0, 70.0]), [], Validation.run

    def note_the_head(self, *arguments):
        heads.append(self._learner.model.head.weight.detach().clone())
        return run(self, *arguments)

    monkeypatch.setattr(validation, "summarise", lambda *_, **__: {"top1": next(scores)})
    monkeypatch.setattr(Validation, "run", note_the_head)
    said = train("train.epochs=3")
    assert torch.equal(load_model("run/best.safetensors").head.weight, heads[1])
    assert torch.equal(load_model("run").head.weight, heads[2])
    assert "Epoch 2: validation top-1 90.0% (1 clip, a centre crop of 32 px" in said.err
    assert "peaked at 90.0% in epoch 2" in said.out


def test_the_weight_average_is_what_is_saved(train):
    train("train.ema=0.9")
    state, saved = torch.load("run/resume.pt", weights_only=True), weights_of("run")["head.weight"]
    assert torch.equal(saved, state["average"]["head.weight"])
    assert not torch.equal(saved, state["model"]["head.weight"])


def test_multigrid_starts_small_and_ends_at_the_full_size(train, monkeypatch):
    shapes, step = [], Learner.step

    def note_the_shape(self, batches, *position):
        shapes.append(tuple(batches[0].samples[0].content.shape[:2]))
        return step(self, batches, *position)

    monkeypatch.setattr(Learner, "step", note_the_shape)
    train("train.multigrid=true", "train.steps=20")
    assert list(dict.fromkeys(shapes)) == [(1, 24), (2, 24), (2, 32), (4, 32)]


def test_a_slow_loader_is_named_once_with_a_command_that_works(train, colours, cli, monkeypatch):
    shutil.copytree(colours, "my videos")
    batch = TrainingClips.batch
    with monkeypatch.context() as slow:
        slow.setattr(TrainingClips, "batch", lambda *a: time.sleep(0.1) or batch(*a))
        said = train("data.root=my videos", "train.steps=20", "train.val_epochs=9").err
    ((command, key),) = re.findall(r"waits for data \d+% .* `nlvideo (.*)`.* with (.*)\.", said)
    cli(*shlex.split(command))
    assert (
        "already finished" in train(*shlex.split(key), "train.steps=20", "train.val_epochs=9").err
    )


def test_ten_thousand_classes(train, colours):
    videos = sorted(colours.glob("*/*/*0.mp4"))
    make({"train.txt": f"{videos[0]} 0\n{videos[1]} 9999", "val.txt": f"{videos[-1]} 9999"})
    train("data=list", "data.root=data", "train.epochs=1")
    assert np.load("run/scores.npz")["probabilities"].shape == (1, 10_000)
    assert Path("run/confusion.png").exists()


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
    assert config["model"] == "c2d_tiny"
    assert (config["clip"]["crop"], config["clip"]["stride"]) == (40, 1)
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
    keys = "clip.crop=40", "train.epochs=20", "train.val_epochs=20", "train.dropout=0"
    train("data=list", "data.root=data", *keys)
    assert results_of("run")["map"] > 90
    assert predict("run", colours / "val/blue/val0.mp4")[0].probabilities.sum() > 1.2
    assert "val_map" in log_of("run")[-1]
