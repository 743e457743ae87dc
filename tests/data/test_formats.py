import json
import shutil
import unicodedata
from pathlib import Path

import pytest

from nlvideo import UserError
from nlvideo.data.formats import read_dataset, table
from nlvideo.data.formats.folder import divide
from nlvideo.data.records import DataConfig


def make(files, root="data"):
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read(kind="folder", **keys):
    return read_dataset(DataConfig(format=kind, root="data", **keys))


def rows(dataset, split="train"):
    return [(video.name, *video.labels) for video in dataset.splits[split]]


def test_class_folders_as_people_keep_them():
    decomposed = unicodedata.normalize("NFD", "café")
    make(["train/café/day 2/A.MOV", "train/run/b.mp4", "train/run/._b.mp4", "train/run/notes.txt"])
    make([f"Val/{decomposed}/c.webm", "train/.ipynb_checkpoints/d.mp4", "__MACOSX/run/e.mp4"])
    Path("data/train/run/loop").symlink_to("..")
    dataset = read()
    assert dataset.classes == ("café", "run")
    assert rows(dataset) == [("train/café/day 2/A.MOV", "café"), ("train/run/b.mp4", "run")]
    assert rows(dataset, "val") == [(f"Val/{decomposed}/c.webm", "café")]


def test_a_drawn_split_is_stratified_and_keeps_recordings_together():
    make([f"a/take{take}/{clip}.mp4" for take in range(10) for clip in range(3)])
    make([f"b/v_b_g{take:02d}_c0{clip}.avi" for take in range(5) for clip in range(2)])
    splits = [divide(read(), DataConfig(split_seed=seed)).splits for seed in (0, 0, 1)]
    assert splits[0]["val"].counts == {"a": 6, "b": 2}
    train, val = ({v.name[:-5] for v in videos} for videos in splits[0].values())
    assert not train & val
    assert list(splits[0]["val"]) == list(splits[1]["val"]) != list(splits[2]["val"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["run/clip1/img_00001.jpg"], "extracted frames"),
        (["a.mp4"], "not in class folders"),
        (["UCF-101/Run/a.avi", "ucfTrainTestlist/trainlist01.txt"], "data=ucf101"),
        (["train/Run/a.mp4", "val/run/b.mp4"], "'Run' in one split and 'run' in another"),
        (["readme.md"], "no videos"),
    ],
)
def test_what_is_no_set_of_class_folders_is_named(files, message):
    make(files)
    with pytest.raises(UserError, match=message):
        read()


@pytest.mark.parametrize(
    "text",
    [
        "my clips/é 1.mp4 0\nb.MP4 2\n",
        "\ufeffmy clips\\é 1.mp4  0 \r\n\r\n./b.MP4\t2",
        unicodedata.normalize("NFD", '"my clips/é 1.mp4",0\nb.MP4,2\n'),
        "Label;PATH\r\n0;my clips/é 1.mp4\r\n;\r\n2.0;b.MP4\r\n",
        'sep=,\n\n"path", "label",note\nmy clips/é 1.mp4, 0,"a, b"\nb.MP4,2\n',
        "video\tlabel\t\nmy clips/é 1.mp4\t0\t\nb.MP4\t2\t\n",
    ],
)
def test_lists_as_people_save_them(text):
    make({"train.csv": text, "my clips/é 1.mp4": "", "b.MP4": ""})
    dataset = read("list")
    assert rows(dataset) == [("my clips/é 1.mp4", "0"), ("b.MP4", "2")]
    assert (dataset.classes, dataset.splits["train"].missing) == (("0", "1", "2"), 0)


def test_names_several_labels_and_parts():
    make({"train.csv": 'path;labels;start;end\na.mp4;"sit, slowly;eat";1,5;4\na.mp4;eat;;\n'})
    dataset = read("list")
    first, second = dataset.splits["train"]
    assert (first.labels, first.start, first.end) == (("sit, slowly", "eat"), 1.5, 4)
    assert (second.title, second.missing, dataset.multi_label) == ("a.mp4", True, True)


def test_numbered_labels_take_names_from_a_file():
    make({"train.txt": "a.mp4 2 0\nb.mp4\n", "names.txt": "z\ny\nx\n", "v/train/a.mp4": ""})
    dataset = read("list", classes="names.txt", multi_label=True, prefix="v/{split}")
    assert rows(dataset) == [("v/train/a.mp4", "x", "z"), ("v/train/b.mp4",)]
    assert dataset.classes == ("z", "y", "x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My videos\npath,label\na.mp4,x\n", "line 1: this stands above the header on line 2"),
        ("a.mp4 0\nb.mp4\n", "line 2: there is no label"),
        ("a.mp4 12 3\n", "line 1: .*data.multi_label=true"),
        ("a.mp4 -1\n", "line 1: label -1 is out of range"),
        ("path,label\na,b.mp4,x\n", "line 2: 3 cells under 2"),
        ("path,label,start,end\na.mp4,x,0:30,40\n", "line 2: '0:30' is not a time"),
        ("path,label,start,end\na.mp4,x,5,4\n", "line 2: end 4 is not after"),
        ('path,label\n"a.mp4,x\n', "Check its quotes"),
        ("path,label\na.mp4,high jump\nb.mp4,High_jump.\n", "Spell the class one way"),
        ("path,kind\na.mp4,x\n", "no label column"),
        ("frames/a 143 0\n", "extracted frames"),
        ("a.mp4 0\n".encode("utf-16"), "not UTF-8"),
        ("a.mp4 0\n" * 12, "over 10 rows"),
    ],
)
def test_an_ambiguous_list_gets_its_line_and_cause(text, message, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 10)
    make({"train.csv": text, "frames/a/img_00001.jpg": ""})
    with pytest.raises(UserError, match=message):
        read("list")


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
    dataset = read("kinetics")
    assert [row[0] for row in rows(dataset)[:3]] == [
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
    dataset = read("ucf101", split=2)
    assert dataset.classes == ("Hammering", "HammerThrow")
    assert rows(dataset) == [("UCF-101/HammerThrow/v.avi", "HammerThrow")]
    assert rows(dataset, "test") == [("Hammering/w.avi", "Hammering")]


def test_hmdb51():
    make({"s/fold_map_test_split1.txt": "#3_[a]&b.avi 1 \n-c.avi 2 \nd.avi 0 \n"})
    make(["fold_map/#3_[a]&b.avi", "fold_map/-c.mp4"])
    dataset = read("hmdb51")
    assert rows(dataset) == [("fold_map/#3_[a]&b.avi", "fold_map")]
    assert rows(dataset, "test") == [("fold_map/-c.mp4", "fold_map")]


def test_ssv2():
    left, right = (f"Turning the camera {way} while filming something" for way in ("left", "right"))
    entry = {"id": "7", "label": "a cup", "template": left.replace("something", "[something]")}
    make({"labels/labels.json": json.dumps({right: "1", left: "0"}), "v/7.webm": ""})
    make({"labels/train.json": json.dumps([entry])})
    dataset = read("ssv2")
    assert (dataset.classes, rows(dataset)) == ((left, right), [("v/7.webm", left)])
    assert dataset.mirrored == {left: right, right: left}


def test_charades():
    text = (
        'id,script,actions,length\n04E21,"a, b",c012 0.00 8.40;c101 5.10 31.00,30.25\n83654,,,9\n'
    )
    make({"Charades/Charades_v1_train.csv": text, "Charades_v1/04E21.mp4": ""})
    first, second = (dataset := read("charades")).splits["train"]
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
    dataset = read(kind)
    assert {split: len(videos) for split, videos in dataset.splits.items()} == counts
    assert len(dataset.classes) == classes
    if kind == "ssv2":
        assert sorted(map(dataset.classes.index, dataset.mirrored)) == [86, 87, 93, 94, 166, 167]
    if kind == "charades":
        assert sum(len(video.spans) for video in dataset.splits["train"]) == 49_809
