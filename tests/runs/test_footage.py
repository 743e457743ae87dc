"""Footage is known by its content: in scores, in resuming, and through chains of checkpoints."""

import shutil
import threading
from pathlib import Path

import pytest

import nlvideo
from nlvideo import Progress, UserError
from nlvideo.data import census
from nlvideo.runs import ledger
from tests.helpers import assert_same_run, contents_of, make, rows_of, train, write_scene


@pytest.fixture
def data():
    for scene in range(10):
        write_scene(f"data/{'ab'[scene % 2]}/{scene}.mp4", scene)
    return Path("data")


def scored(checkpoint, root, **keys):
    run = nlvideo.test({"checkpoint": checkpoint, "data.root": root, **keys})
    return run.results["videos"]["scored"]


def videos_in(folder, split):
    return {row["video"] for row in rows_of(f"{folder}/split.csv") if row["split"] == split}


def write_list(data, classes="a\nb\n"):
    rows = [f"{path.relative_to(data)} {path.parent.name}" for path in sorted(data.glob("*/*"))]
    make({"train.csv": "\n".join(rows), "classes.txt": classes})


def test_training_footage_is_never_scored_however_it_comes_back(data, cli):
    train(data, "run")
    shutil.copy("run/model.safetensors", "alone.safetensors")
    cli("prepare", data, "prepared")
    for number, path in enumerate(data.glob("*/*")):
        make({f"{'AB'[number % 2]}/new name {number}.mov": path.read_bytes()}, "relabelled")
    assert [scored("alone.safetensors", root) for root in (data, "prepared", "relabelled")] == [
        2
    ] * 3
    assert scored("run", data, **{"data.score_seen": True}) == 10
    write_list(data)
    assert scored("run", data, data="list") == 2
    train("prepared", "on_copies")
    assert videos_in("on_copies", "val") == videos_in("run", "val")


def test_a_chain_of_checkpoints_never_validates_on_what_an_ancestor_trained_on(data):
    train(data, "first")
    write_scene("other/train/a/1.mp4", 21)
    write_scene("other/train/b/1.mp4", 22)
    write_scene("other/val/b/1.mp4", 23)
    train("other", "second", "init=first")
    Path("first").rename("gone")
    train(data, "third", "init=second", "data.split_seed=5")
    assert videos_in("third", "val") == videos_in("gone", "val")


def test_leaks_in_a_users_own_split_are_left_out(colours, said):
    shutil.copytree(colours, "data")
    shutil.copy("data/train/red/train0.mp4", "data/val/blue/copy.mp4")
    results = train("data", "run").results
    assert (results["videos"]["listed"], results["split"]["left_out_as_trained_on"]) == (6, 1)
    assert sum("val/blue/copy.mp4" in sentence for sentence in said) == 1
    shutil.rmtree("data/val")
    shutil.copytree("data/train", "data/val")
    assert "top1" not in train("data", "all_leaked").results


def test_only_the_overlapping_parts_of_a_recording_leak(colours):
    make({"a.mp4": (colours / "val/red/val0.mp4").read_bytes()})
    make({"train.csv": "path,label,start,end\na.mp4,x,0,0.1\na.mp4,y,0.1,0.2\n"})
    make({"val.csv": "path,label,start_frame,end_frame\na.mp4,x,5,8\na.mp4,y,6,12\n"})
    train("data", "run", "data=list")
    assert videos_in("run", "val") == {"a.mp4@6-12f"}


def test_a_run_resumes_on_renamed_files(data, stopped):
    train(data, "unbroken")
    stopped(data, "run")
    for path in list(data.glob("*/*")):
        path.rename(path.with_stem(str(99 - int(path.stem))))
    train(data, "run")
    assert_same_run("run", "unbroken")


@pytest.mark.parametrize("finished", [False, True])
def test_other_footage_classes_or_weights_are_refused(finished, data, trained, stopped):
    write_list(data)
    shutil.copy(trained / "model.safetensors", "start.safetensors")
    arguments = data, "run", "data=list", "init=start.safetensors"
    (train if finished else stopped)(*arguments)
    before = contents_of("run")
    for change, message in [
        (lambda: write_list(data, "b\na\n"), "the classes were a, b, now b, a"),
        (lambda: (write_list(data), write_scene("data/a/0.mp4", 77)), r"changed \(a/0.mp4"),
        (lambda: nlvideo.save_model(nlvideo.create_model("c2d_tiny"), "start.safetensors"), "init"),
    ]:
        change()
        with pytest.raises(UserError, match=message):
            train(*arguments)
        assert contents_of("run") == before


def test_the_first_step_does_not_wait_for_a_slow_disk(colours, monkeypatch):
    stepped, identify = threading.Event(), census.identify
    monkeypatch.setattr(ledger, "_PATIENCE", 0)
    monkeypatch.setattr(census, "identify", lambda path: stepped.wait(60) and identify(path))

    def listen(event):
        if isinstance(event, Progress) and event.task == "train":
            stepped.set()

    train(colours, "run", on_event=listen)
    assert all(row["footage"] for row in rows_of("run/split.csv"))
