"""The commands and Python examples of release 0.1.0's manual keep working, on tiny inputs."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
import yaml
from torch import nn

import nlvideo
from tests.helpers import TINY

SHRUNK = " ".join(TINY)


@pytest.fixture(autouse=True)
def project(isolated, trained, colours):
    shutil.copytree(trained, "runs/mine")
    for name in "videos", "other":
        shutil.copytree(colours, name)
    shutil.copytree(colours / "val/blue", "more")
    for name in "a.mp4", "long.mp4":
        shutil.copy(colours / "val/red/val0.mp4", name)


@pytest.mark.parametrize(
    ("command", "written"),
    [
        (f"train experiment=small data.root=videos/ {SHRUNK}", "runs/2*/model.safetensors"),
        ("train init=runs/mine data.root=other/ train.steps=1", "runs/2*/confusion.png"),
        ("test checkpoint=runs/mine data.root=other/ run.dir=out", "out/predictions.csv"),
        ("predict runs/mine more/ --features features.npy", "features.npy"),
        ("attend runs/mine a.mp4 -o attention.png", "attention.png"),
        ("attend runs/mine a.mp4 -o a2.mp4 --block res3.0 --query 3,12,8 --start 0.1", "a2.mp4"),
        ("report runs/mine", "runs/mine/report.html"),
        ("prepare videos/ fast/ --short-side 32", "fast/val/red/val0.mp4"),
    ],
)
def test_commands_write_their_files(command, written, cli):
    cli(*shlex.split(command))
    assert list(Path().glob(written))


def test_commands_print_their_formats(cli):
    records = json.loads(cli("predict", "runs/mine", "a.mp4", "more/", "--json", "--top", 2).out)
    assert [list(record) for record in records] == [["video", "predictions"]] * 3
    assert [list(guess) for guess in records[0]["predictions"]] == [["class", "score"]] * 2
    said = cli("predict", "runs/mine", "long.mp4", "--timeline", "--step", 0.5, "--json").out
    assert json.loads(said)[0].keys() == {"video", "start", "end", "predictions"}
    assert json.loads(cli("check", "videos/", "--json").out).keys() >= {
        *("classes", "videos", "seconds", "sizes", "rates", "damaged", "missing", "short"),
        *("duplicates", "duplicates_across_splits", "prepare_would_help", "notes", "ok"),
    }
    assert "slowfast-i3d-nl" in cli("fetch").out


def test_every_released_key_is_still_accepted(cli):
    released = """
        model=c2d_r50 stem=paper init=scratch inherit=false seed=1 nl.at=[res3.1,res4.5]
        nl.f=gaussian nl.extent=space nl.pool=after nl.scale=false nl.norm=true nl.group_frames=2
        nl.init=normal clip.frames=4 clip.stride=2 clip.fps=25 clip.sampling=segments clip.crop=64
        clip.short_side=70 clip.jitter=1.5 clip.mean=[0,0,0] clip.std=[1,1,1] data.root=videos
        data.format=list data.flip=true data.score=val data.split=2 data.split_seed=3
        data.val_share=0.3 data.train=a data.val=b data.test=c data.classes=d data.prefix=e
        data.multi_label=true train.epochs=2 train.steps=3 train.batch_size=4 train.micro_batch=2
        train.optimizer=sgd train.lr=0.1 train.head_lr_scale=2 train.weight_decay=0.2
        train.momentum=0.8 train.schedule=step train.warmup=0.2 train.milestones=[0.5]
        train.clip_grad=null train.dropout=0.1 train.bn=sync train.precise_bn_batches=3
        train.freeze=res3 train.label_smoothing=0.1 train.mixup=0.2 train.cutmix=0.3
        train.balanced=true train.repeats=2 train.val_epochs=2 train.precision=fp16
        train.checkpointing=true train.compile=true test.clips=3 test.crops=3 test.short_side=80
        run.dir=f run.devices=2 run.workers=3 run.save_minutes=1 run.log_steps=2
    """.split()  # noqa: SIM905
    shown = yaml.safe_load(cli("train", *released, "--cfg", "job").out)
    for key, value in (override.split("=") for override in released):
        group, _, name = key.rpartition(".")
        assert (shown[group] if group else shown)[name] == yaml.safe_load(value), key


def test_python_examples():
    block = nlvideo.NonLocalBlock(16, f="dot_product", extent="spacetime")
    assert block(torch.ones(2, 16, 2, 4, 4)).shape == (2, 16, 2, 4, 4)
    model = nlvideo.create_model("i3d_r18", num_classes=400, nl_at="one", nl_f="gaussian")
    frames = nlvideo.read_frames("a.mp4", [0, 4, 8, 11], short_side=32)
    assert model(model.normalise(frames[None])).shape == (1, 400)
    model = nlvideo.load_model("runs/mine")
    assert model.classes[model.probabilities(model.normalise(frames[None])).argmax()] == "red"
    resnet, image = torchvision.models.resnet18(), torch.randn(1, 3, 64, 64)
    assert nlvideo.insert_non_local(resnet, after=["layer3.1"], example=image) is resnet
    signal = nn.Sequential(nn.Conv1d(1, 16, 9), nn.ReLU(), nn.Conv1d(16, 4, 9))
    nlvideo.insert_non_local(signal, after=["1"], example=torch.randn(1, 1, 100), f="dot_product")
    first, *others = nlvideo.predict("runs/mine", ["a.mp4", "more/"], clips=1, crops=1)
    assert (first.video, first.error, first.top(3)[0][0]) == (Path("a.mp4"), None, "red")
    assert (np.shape(first.features), len(others)) == ((64,), 2)
    assert nlvideo.predict("runs/mine", ["a.mp4"], timeline=True, step=0.1)[1].window[0] == 0.1
    with pytest.raises(nlvideo.VideoError):
        nlvideo.read_frames("runs/mine/config.yaml", [0])
