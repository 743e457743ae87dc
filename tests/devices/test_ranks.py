"""Runs on several processes, and signals as schedulers send them."""

import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from tests.helpers import (
    TINY,
    assert_same_run,
    finished,
    free_port_option,
    log_of,
    results_of,
    start,
    train,
    wait_for_step,
    weights_of,
)


def test_two_ranks_train_to_the_weights_of_one(trained, colours, cli):
    shutil.copytree(colours, "data")
    Path("data/train/red/bad.mp4").touch()
    keys = [f"init={trained}", "data.root=data", "nl.at=[res3.0,res4.0]", "train.bn=frozen"]
    keys += ["train.dropout=0", "train.optimizer=sgd", "train.epochs=2", "train.batch_size=5"]
    keys += ["train.multigrid=true", "train.ema=0.5", "train.micro_batch=3"]
    said = finished(start("train", *keys, "run.devices=2", "run.dir=two"))
    assert said.count("bad.mp4") == 1
    cli("train", *keys, "run.dir=one")
    assert_close(weights_of("two"), weights_of("one"), rtol=1e-4, atol=1e-6)


def test_precise_statistics_cover_the_clips_of_all_ranks(colours):
    """The first norm sees only the clips, so its statistics must not depend on the ranks."""
    keys = "train.bn=precise", "train.lr=0", "train.steps=1", "train.micro_batch=2"
    train(colours, "one", *keys)
    train(colours, "two", *keys, "run.devices=2")
    for key in "stem.norm.running_mean", "stem.norm.running_var":
        assert_close(weights_of("two")[key], weights_of("one")[key])


def test_scores_do_not_depend_on_the_ranks(trained, colours, cli):
    shutil.copytree(colours / "val/red", "data/red")
    keys = f"checkpoint={trained}", "data.root=data"
    cli("test", *keys, "run.dir=one")
    cli("test", "-m", *keys, "run.devices=3", "run.dir=many")
    tables = {path.read_text() for path in Path().rglob("predictions.csv")}
    assert len(tables) == 1
    assert results_of("many/job")["videos"] == {"listed": 2, "scored": 2, "failed": 0}


def test_two_ranks_survive_a_signal_to_the_group_and_a_death(colours, cli):
    keys = ["train", *TINY, f"data.root={colours}", "train.epochs=30", "train.val_epochs=10"]
    keys += ["run.devices=2", "run.workers=1", "run.log_steps=2"]
    cli(*keys, "run.dir=unbroken")
    wait_for_step("run", 4, process := start(*keys, "run.dir=run"))
    assert "Another job is writing" in cli(*keys, "run.devices=1", "run.dir=run", code=1).err
    os.killpg(process.pid, signal.SIGTERM)
    assert "Traceback" not in finished(process, 128 + signal.SIGTERM)
    reached = log_of("run")[-1]["step"]
    wait_for_step("run", reached + 4, process := start(*keys, "run.dir=run"))
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    os.kill(int(children[-1]), signal.SIGKILL)
    assert "Rank 1 was killed by SIGKILL" in finished(process, 1)
    assert "Resuming" in cli(*keys, "run.dir=run").err
    assert_same_run("run", "unbroken")


def test_two_torchrun_nodes_share_one_folder_and_resume_on_one_device(colours, cli):
    keys = ["train", *TINY, f"data.root={colours}", "train.epochs=40", "train.val_epochs=20"]
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        free_port_option(),
    ]
    nodes = [
        start(*keys, launcher=[*torchrun, f"--node-rank={n}"], GLOO_SOCKET_IFNAME="lo")
        for n in range(2)
    ]
    while not (logs := list(Path().glob("runs/*/metrics.jsonl"))):
        assert nodes[0].poll() is None, nodes[0].communicate()[0]
        time.sleep(0.05)
    wait_for_step(logs[0].parent, 10, nodes[0])
    nodes[1].terminate()
    assert "Stopped by SIGTERM" in finished(nodes[0], 1)
    finished(nodes[1], 1)
    (folder,) = Path("runs").iterdir()
    assert "Resuming" in cli(*keys, f"run.dir={folder}").err
    assert [row["step"] for row in log_of(folder) if "loss" in row] == list(range(10, 121, 10))


@pytest.mark.slow
def test_kill_9_at_twenty_random_moments(colours):
    keys = ["train", *TINY, f"data.root={colours}", "train.epochs=150", "train.val_epochs=3"]
    keys += ["run.save_minutes=0", "run.log_steps=1"]
    finished(start(*keys, "run.dir=unbroken"))
    moments, saved = random.Random(0), 0
    for _ in range(20):
        wait_for_step("run", saved + 3, process := start(*keys, "run.dir=run"))
        time.sleep(moments.uniform(0, 0.4))
        os.killpg(process.pid, signal.SIGKILL)
        finished(process, -signal.SIGKILL)
        before, saved = saved, torch.load("run/resume.pt", weights_only=True)["position"]["step"]
        assert saved > before
    finished(start(*keys, "run.dir=run"))
    assert_same_run("run", "unbroken")
