import math
import unicodedata
from pathlib import Path

import pytest

from nlvideo import UserError
from nlvideo.data.formats import table
from tests.helpers import labelled, make, read_data, write_frame_folder


@pytest.mark.parametrize(
    "text",
    [
        "my clips/é 1.mp4 0\nb.MP4 2\n",
        "\ufeffmy clips\\é 1.mp4  0 \r\n\r\n./b.MP4\t2",
        unicodedata.normalize("NFD", '"my clips/é 1.mp4",0\nb.MP4,2\n'),
        "Label;PATH\r\n0;my clips/é 1.mp4\r\n;\r\n2.0;b.MP4\r\n",
        'sep=,\n\n"path", "label",note\nmy clips/é 1.mp4, 0,"a, b"\nb.MP4,2\n',
        "My videos,\npath,label\nmy clips/é 1.mp4,0\npath,label\nb.MP4,2\n",
        "Clip Name,Clip Path,Tag\none,/my clips/é 1.mp4,0\ntwo,/b.MP4,2\n",
        "video\tlabel\t\nmy clips/é 1.mp4\t0\t\nb.MP4\t2\t\n",
    ],
)
def test_lists_as_people_save_them(text):
    make({"train.csv": text, "my clips/é 1.mp4": "", "b.MP4": ""})
    dataset = read_data("list")
    assert labelled(dataset) == [("my clips/é 1.mp4", "0"), ("b.MP4", "2")]
    assert (dataset.classes, dataset.splits["train"].missing) == (("0", "1", "2"), 0)


def test_names_several_labels_and_parts():
    make({"train.csv": 'path;labels;start;end\na.mp4;"sit, slowly;eat";1,5;4\na.mp4;eat;;\n'})
    dataset = read_data("list")
    first, second = dataset.splits["train"]
    assert (first.labels, first.start, first.end) == (("sit, slowly", "eat"), 1.5, 4)
    assert (second.title, second.missing, dataset.multi_label) == ("a.mp4", True, True)


def test_numbered_labels_take_names_from_a_file():
    make({"train.txt": "a.mp4 2 0\nb.mp4\n", "names.txt": "z\ny\nx\n", "v/train/a.mp4": ""})
    dataset = read_data("list", classes="names.txt", multi_label=True, prefix="v/{split}")
    assert labelled(dataset) == [("v/train/a.mp4", "x", "z"), ("v/train/b.mp4",)]
    assert dataset.classes == ("z", "y", "x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4 0\nb.mp4\n", "line 2: there is no label"),
        ("a.mp4 12 3\n", "line 1: .*data.multi_label=true"),
        ("a.mp4 -1\n", "line 1: label -1 is out of range"),
        ("path,label\na,b.mp4,x\n", "line 2: 'a,b.mp4,x' has 3 cells under 2"),
        ("path,label,start,end\na.mp4,x,soon,40\n", "line 2: 'soon' is not a time"),
        ("path,label,start,end\na.mp4,x,5,4\n", "line 2: end 4 is not after"),
        ('path,label\n"a.mp4,x\n', "Check its quotes"),
        ("path,label\na.mp4,high jump\nb.mp4,High_jump.\n", "Spell the class one way"),
        ("path,kind\na.mp4,x\n", "no label column"),
        ("path,label,fold\na.mp4,x,train\nb.mp4,x,test\n", "line 2: .*'fold' holds the names of"),
        ("path,label,from,to\na.mp4,x,1,4\n", "could be a start and an end.*data.columns="),
        ("path,label,start,until\na.mp4,x,1,4\n", "'until' could give the other end"),
        ("path,label,split\na.mp4,x,first\n", "line 2: 'first' is not the name of a split"),
        ("a.mp4 serve 0 2\n", "line 1: 'serve 0 2' is more than a label"),
        ("a.mp4,red,3,0\n", "line 1: 'red,3,0' is more than a label"),
        ("7,red,a.mp4\n", r"data.columns=\[skip,label,path"),
        ("a.mp4 0\n".encode("utf-16"), "not UTF-8"),
        ("a.mp4 0\n" * 12, "over 10 rows"),
    ],
)
def test_an_ambiguous_list_gets_its_line_and_cause(text, message, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 10)
    make({"train.csv": text})
    with pytest.raises(UserError, match=message):
        read_data("list")


@pytest.mark.parametrize(
    ("titles", "cells", "part"),
    [
        ("start,end", "1:02:03.5,1:02:10", (3723.5, 3730, False)),
        ("Start Time,Stop Time", "0:30,40", (30, 40, False)),
        ("start,duration", "2,3", (2, 5, False)),
        ("start_frame,end_frame", "10,20.0", (10, 20, True)),
        ("duration,width,height", "2,320,640", (0, math.inf, False)),
    ],
)
def test_the_usual_ways_of_naming_a_part(titles, cells, part):
    make({"train.csv": f"path,label,{titles}\na.mp4,x,{cells}\n"})
    (video,) = read_data("list").splits["train"]
    assert (video.start, video.end, video.in_frames) == part


def test_one_list_with_splits_and_groups_names_its_unused_columns(said):
    rows = ["a.mp4,x,Train,g,ok", "b.mp4,y,validate,h,", "c.mp4,x,test,i,"]
    make({"all.csv": "\n".join(["file,class,split,group,comment", *rows])})
    splits = read_data("list").splits
    found = {split: [(v.name, v.group) for v in videos] for split, videos in splits.items()}
    assert found == {"train": [("a.mp4", "g")], "val": [("b.mp4", "h")], "test": [("c.mp4", "i")]}
    assert "not used: comment." in said[-1]


@pytest.mark.parametrize(
    "text", ["7,red,a b.mp4\n", "no,kind,wo\n7,red,a b.mp4\n", "7 red a b.mp4"]
)
def test_typed_columns_settle_a_list(text):
    make({"train.csv": text, "a b.mp4": ""})
    assert labelled(read_data("list", columns=("skip", "label", "path"))) == [("a b.mp4", "red")]


@pytest.mark.parametrize(
    ("classes", "numbers"),
    [
        ("blue\nred\n", (0, 1)),
        ("blue\nred\n", (1, 2)),
        ("\ufeffclass\r\nblue\r\nred\r\n", (0, 1)),
        ("0\tblue\n1\tred\n", (0, 1)),
        ("1 blue\n2 red\n", (1, 2)),
        ("red,1\nblue,0\n", (0, 1)),
        ('id,name\n0,"blue"\n1,red\n', (0, 1)),
    ],
)
def test_class_files_as_people_save_them(classes, numbers):
    make({"classes.txt": classes, "train.txt": "a.mp4 {}\nb.mp4 {}\n".format(*numbers)})
    dataset = read_data("list")
    assert dataset.classes == ("blue", "red")
    assert labelled(dataset) == [("a.mp4", "blue"), ("b.mp4", "red")]


def test_classes_may_be_called_by_numbers():
    make({"classes.txt": "1\n2\nnone\n", "train.csv": "path,label\na.mp4,1\nb.mp4,none\n"})
    assert labelled(read_data("list")) == [("a.mp4", "1"), ("b.mp4", "none")]


def test_a_checkpoint_can_show_that_labels_count_from_one(said):
    make({"train.txt": "a.mp4 1\nb.mp4 2\n"})
    dataset = read_data("list")
    assert (dataset.class_numbers(["x", "y"], "12"), said) == ({"1": 0, "2": 1}, [])
    assert dataset.class_numbers(["x", "y", "z"], "12") == {"1": 1, "2": 2}
    assert ["data.first_label=1" in sentence for sentence in said] == [True]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,label\na.mp4,x\n"),
        ("metadata.jsonl", '{"file_name": "a.mp4", "label": "x"}\n'),
    ],
)
def test_hugging_faces_metadata(name, text):
    make({f"{split}/{file}": text for split in ("train", "validation") for file in (name, "a.mp4")})
    dataset = read_data()
    assert labelled(dataset) + labelled(dataset, "val") == [
        ("train/a.mp4", "x"),
        ("validation/a.mp4", "x"),
    ]


def test_paths_may_start_from_the_folder_that_is_named_like_the_list():
    make({"validate.txt": "a.mp4 0\n", "validate/a.mp4": ""})
    assert labelled(read_data("list"), "val") == [("validate/a.mp4", "0")]


@pytest.mark.parametrize(
    ("text", "label"), [("frames/17 143 1\n", "1"), ("frames/17;Swiping Left\n", "Swiping Left")]
)
def test_lists_of_frame_folders(text, label):
    write_frame_folder(Path("data/frames/17"), [1, 2])
    make({"train.csv": text})
    assert labelled(read_data("list")) == [("frames/17", label)]
