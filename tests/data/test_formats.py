import json
import shutil
import unicodedata
from pathlib import Path

import pytest

from nlvideo import UserError
from tests.helpers import labelled, make, read_data, write_frame_folder


def test_class_folders_as_people_keep_them():
    decomposed = unicodedata.normalize("NFD", "café")
    make(["train/café/day 2/A.MOV", "train/run/b.mp4", "train/run/._b.mp4", "train/run/notes.txt"])
    make([f"Val/{decomposed}/c.webm", "train/.ipynb_checkpoints/d.mp4", "__MACOSX/run/e.mp4"])
    Path("data/train/run/loop").symlink_to("..")
    dataset = read_data()
    assert dataset.classes == ("café", "run")
    assert labelled(dataset) == [("train/café/day 2/A.MOV", "café"), ("train/run/b.mp4", "run")]
    assert labelled(dataset, "val") == [(f"Val/{decomposed}/c.webm", "café")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["train/a/1.mp4", "other/b/2.mp4"], "could be a split or a class"),
        (["a.mp4"], "not in class folders"),
        (["UCF-101/Run/a.avi", "ucfTrainTestlist/trainlist01.txt"], "data=ucf101"),
        (["train/Run/a.mp4", "val/run/b.mp4"], "'Run' in one split and 'run' in another"),
        (["readme.md"], "no videos"),
    ],
)
def test_what_is_no_set_of_class_folders_is_named(files, message):
    make(files)
    with pytest.raises(UserError, match=message):
        read_data()


def test_a_class_may_be_called_training():
    make([f"{name}/{day}/a.mp4" for name in ("training", "resting") for day in ("mon", "tue")])
    assert read_data().classes == ("resting", "training")


def test_validate_is_a_split():
    make(["train/a/1.mp4", "validate/a/2.mp4"])
    assert labelled(read_data(), "val") == [("validate/a/2.mp4", "a")]


def test_class_folders_may_lie_below_each_persons(said):
    make([f"{person}/{name}/1.mp4" for person in ("p1", "p2") for name in ("fall", "walk")])
    assert read_data().classes == ("p1", "p2")
    assert "data.class_level=2" in said[0]
    videos = read_data(class_level=2).splits["train"]
    assert [(*v.labels, v.group) for v in videos][1:3] == [("walk", "p1"), ("fall", "p2")]


def test_every_file_is_used_or_named(said):
    make(["a/1.mp4", "a/2.dav", "b/3.mp4", "b/notes.docx", "4.mp4"])
    used = {name for name, _ in labelled(read_data())}
    for path in Path("data").rglob("*.*"):
        name = str(path.relative_to("data"))
        assert (name in used) != any(name in sentence for sentence in said), name


def test_frame_folders_are_videos_but_pictures_beside_videos_are_not(said):
    make(["run/a.mp4", "run/a.jpg", "run/b.mp4"])
    for folder in "run/a", "run/thumbnails", "sit/c", "sit/day 2/d":
        write_frame_folder(Path("data", folder), [9, 10])
    names = [name for name, _ in labelled(read_data())]
    assert names == ["run/a.mp4", "run/b.mp4", "sit/c", "sit/day 2/d"]
    assert any("Left out 5 pictures" in sentence for sentence in said)
    assert any("30 frames per second; see data.fps" in sentence for sentence in said)


def test_kinetics():
    make(
        {
            "annotations/train.csv": "label,youtube_id,time_start,time_end,split\n"
            '"toss (game)",-A_b,7.0,17,train\nfold maps,Cd,1,11,train\nfold maps,Ef,0,10,train\n'
            "fold maps,Gone,0,10,train\n",
            "annotations/test.csv": "youtube_id,time_start,time_end,split\nZ,0,10,test\n",
        }
    )
    replacement = "replacement/fixed/Cd_000001_000011.mp4"
    make(["train/-A_b_000007_000017.mp4", "train/Cd_000001_000011.mp4", replacement, "x/Ef.mp4"])
    dataset = read_data("kinetics")
    assert [row[0] for row in labelled(dataset)[:3]] == [
        "train/-A_b_000007_000017.mp4",
        replacement,
        "x/Ef.mp4",
    ]
    assert (dataset.splits["train"].missing, dataset.splits["train"][0].start) == (1, 0)
    assert (dataset.classes, list(dataset.splits)) == (("fold maps", "toss (game)"), ["train"])


def test_ucf101():
    make({"l/classInd.txt": "1 Hammering\r\n2 HammerThrow\r\n", "UCF-101/HammerThrow/v.avi": ""})
    make(
        {"l/trainlist02.txt": "HammerThrow/v.avi 2\r\n", "l/testlist02.txt": "Hammering/w.avi\r\n"}
    )
    dataset = read_data("ucf101", split=2)
    assert dataset.classes == ("Hammering", "HammerThrow")
    assert labelled(dataset) == [("UCF-101/HammerThrow/v.avi", "HammerThrow")]
    assert labelled(dataset, "test") == [("Hammering/w.avi", "Hammering")]


def test_hmdb51():
    make({"s/fold_map_test_split1.txt": "#3_[a]&b.avi 1 \n-c.avi 2 \nd.avi 0 \n"})
    make(["fold_map/#3_[a]&b.avi", "fold_map/-c.mp4"])
    dataset = read_data("hmdb51")
    assert labelled(dataset) == [("fold_map/#3_[a]&b.avi", "fold_map")]
    assert labelled(dataset, "test") == [("fold_map/-c.mp4", "fold_map")]


def test_ssv2():
    left, right = (f"Turning the camera {way} while filming something" for way in ("left", "right"))
    entry = {"id": "7", "label": "a cup", "template": left.replace("something", "[something]")}
    make({"labels/labels.json": json.dumps({right: "1", left: "0"}), "v/7.webm": ""})
    make({"labels/train.json": json.dumps([entry])})
    dataset = read_data("ssv2")
    assert (dataset.classes, labelled(dataset)) == ((left, right), [("v/7.webm", left)])
    assert dataset.mirrored == {left: right, right: left}


def test_charades():
    text = (
        'id,script,actions,length\n04E21,"a, b",c012 0.00 8.40;c101 5.10 31.00,30.25\n83654,,,9\n'
    )
    make({"Charades/Charades_v1_train.csv": text, "Charades_v1/04E21.mp4": ""})
    first, second = (dataset := read_data("charades")).splits["train"]
    assert (first.labels, first.spans) == (("c012", "c101"), ((0, 8.4), (5.1, 30.25)))
    assert (second.labels, len(dataset.classes), dataset.multi_label) == ((), 157, True)


@pytest.mark.parametrize(
    ("kind", "classes", "counts"),
    [
        ("kinetics", 400, {"val": 19_906}),
        ("ucf101", 101, {"train": 9_537, "test": 3_783}),
        ("hmdb51", 51, {"train": 3_570, "test": 1_530}),
        ("ssv2", 174, {"val": 24_777}),
        ("charades", 157, {"train": 7_985}),
    ],
)
def test_the_official_lists(kind, classes, counts, assets):
    shutil.copytree(next((assets / "data/annotations").glob(f"{kind}*")), "data")
    dataset = read_data(kind)
    assert {split: len(videos) for split, videos in dataset.splits.items()} == counts
    assert len(dataset.classes) == classes
    if kind == "ssv2":
        assert sorted(map(dataset.classes.index, dataset.mirrored)) == [86, 87, 93, 94, 166, 167]
    if kind == "charades":
        assert sum(len(video.spans) for video in dataset.splits["train"]) == 49_809
