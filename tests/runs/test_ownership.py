"""We overwrite only what we wrote, or what the user named with -o."""

from pathlib import Path

import pytest

from nlvideo.files import locked
from tests.helpers import TINY, contents_of, make, train


@pytest.mark.parametrize(
    ("command", "names"),
    [
        *(("train", [name]) for name in ("error.txt", "run.json", "scores.npz", "metrics.jsonl")),
        ("train", ["run.json", "config.yaml"]),
        ("sweep", ["seed=0/job.json"]),
        ("demo", ["data/train/jump/a.mp4"]),
        ("demo", ["attention.png"]),
        *(("report", [f"report.{kind}"]) for kind in ("html", "csv", "md", "tex")),
        ("export", ["model.onnx"]),
        ("export", ["model_predict.py"]),
        ("attend", ["attention.png"]),
    ],
)
def test_a_file_of_the_users_is_never_replaced(command, names, trained, colours, cli):
    training = ["train", *TINY, f"data.root={colours}", "run.dir=."]
    arguments = {
        "train": training,
        "sweep": [*training, "-m", "seed=0,1"],
        "demo": ["demo", "."],
        "report": ["report", trained, "-o", "."],
        "export": ["export", trained],
        "attend": ["attend", trained, colours / "val/red/val0.mp4"],
    }
    make(dict.fromkeys(names, '{"mine": 1}'), ".")
    before = contents_of(".")
    assert cli(*arguments[command], code=1).err.count("\n") == 1
    assert contents_of(".") == before


def test_our_own_file_is_replaced_and_so_is_one_that_is_named(trained, colours, cli):
    arguments = "attend", trained, colours / "val/red/val0.mp4"
    Path("attention.png").write_text("mine")
    cli(*arguments, "-o", "attention.png")
    first = Path("attention.png").read_bytes()
    cli(*arguments, "--queries", 1)
    assert first.startswith(b"\x89PNG")
    assert Path("attention.png").read_bytes() != first


def test_another_tools_tensorboard_log_stays(colours, stopped):
    make({"events.out.tfevents.1.other": "theirs"}, "run")
    stopped(colours, "run")
    train(colours, "run")
    assert Path("run/events.out.tfevents.1.other").read_text() == "theirs"


def test_a_sweep_leaves_a_job_alone_that_another_command_is_running(colours, cli):
    with locked(Path("sweep/seed=0")):
        said = cli("train", "-m", *TINY, f"data.root={colours}", "seed=0,1", "run.dir=sweep").err
    assert "Another command is still running these jobs: seed=0" in said
    assert not list(Path("sweep").rglob("error.txt"))
