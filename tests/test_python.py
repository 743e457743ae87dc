"""The functions that a script, a notebook or a thread calls."""

import logging
import os
import random
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hydra
import numpy as np
import pytest
import torch
from hydra.core.global_hydra import GlobalHydra

import nlvideo
from tests.helpers import TINY, assert_same_run, log_of, results_of, train, write_scene


def process_settings():
    return (
        [signal.getsignal(number) for number in signal.valid_signals()],
        signal.pthread_sigmask(signal.SIG_BLOCK, []),
        (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()),
        (torch.get_num_threads(), torch.is_grad_enabled(), torch.backends.cudnn.benchmark),
        (os.getcwd(), dict(os.environ), list(warnings.filters), list(logging.root.handlers)),
        GlobalHydra.instance().hydra,
    )


def test_training_prints_nothing_changes_nothing_and_equals_the_shell(colours, cli, capsys):
    cli("train", *TINY, f"data.root={colours}", "run.dir=shell")
    with hydra.initialize_config_dir(str(Path.cwd()), version_base="1.3"):
        before, events = process_settings(), []
        run = train(colours, "python", "run.workers=1", on_event=events.append)
        tested = nlvideo.test({"checkpoint": run.folder, "data": {"root": colours}})
        nlvideo.predict(run.folder, colours / "val/red")
        assert process_settings() == before
    assert capsys.readouterr() == ("", "")
    assert_same_run("python", "shell")
    assert (run.folder, run.results) == (Path("python"), results_of("python"))
    assert tested.results["top1"] == run.results["top1"]
    figures = [event for event in events if isinstance(event, nlvideo.Metrics)]
    assert [(e.step, e.values) for e in figures] == [(row["step"], row) for row in log_of("python")]


def test_two_threads_train_at_once_to_the_same_bits(colours):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: train(colours, name, "train.mixup=0.5"), ["a", "b"]))
    train(colours, "alone", "train.mixup=0.5")
    assert_same_run("a", "alone")
    assert_same_run("b", "alone")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"train.epoch": 3}, "Did you mean train.epochs"),
        ({"train.epochs": 2.5}, "whole number"),
        ({"seed": object()}, "wrong type"),
        ({"model": "c2d_tiny", "init": "scratch"}, "data.root is not set"),
        (["seed=1"], "not a dict"),
    ],
)
def test_a_mistake_is_a_user_error_and_leaves_nothing(keys, message):
    with pytest.raises(nlvideo.UserError, match=message):
        nlvideo.train(keys)
    assert not list(Path().iterdir())


def test_a_report_gives_rows_and_writes_only_when_asked(trained):
    (row,) = nlvideo.report(trained)
    assert (row["finished"], row["top1_mean"]) == (1, results_of(trained)["top1"])
    assert not (trained / "report.html").exists()
    nlvideo.report([trained], output="out")
    assert Path("out/report.html").exists()


def test_clips_for_a_users_own_loop(colours):
    data = nlvideo.ClipDataset(colours, split="train", frames=4, stride=2, crop=32)
    clip, label = data[0]
    assert (clip.shape, clip.dtype, data.classes[label]) == ((4, 32, 32, 3), torch.uint8, "blue")
    assert not torch.equal(data[0][0], clip)
    clips, labels = next(iter(torch.utils.data.DataLoader(data, 12, num_workers=1)))
    assert torch.equal(clips.float().mean((1, 2, 3)).argmax(1), 2 - labels)
    val = nlvideo.ClipDataset(colours, "val", frames=4, stride=2, crop=40, short_side=40)
    expected = nlvideo.read_frames(colours / "val/blue/val0.mp4", [2, 4, 6, 8])[:, :, 4:44]
    assert torch.equal(val[0][0], expected)


def test_a_users_own_loop_gets_the_split_that_training_would():
    for scene in range(10):
        write_scene(f"data/{'ab'[scene % 2]}/{scene}.mp4", scene)
    train("data", "run")
    names = [video.name for video in nlvideo.ClipDataset("data", "val").videos]
    assert all(f"val,{name}" in Path("run/split.csv").read_text() for name in names)
    assert len(names) == 2
