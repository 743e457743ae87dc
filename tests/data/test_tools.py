import json
import os
import shutil
from pathlib import Path

import av
import numpy as np
import pytest

from nlvideo import read_frames
from nlvideo.data.formats import read_dataset
from nlvideo.data.records import DataConfig
from nlvideo.video import read
from nlvideo.video.read import index_of
from nlvideo.video.scan import scan
from tests.helpers import encode, full_decode, number_in


def test_prepare_keeps_layout_and_timing_and_bakes_in_rotation(cli, monkeypatch):
    ticks = [*range(40), *range(40, 100, 3)]
    encode("src/a/vfr.mkv", len(ticks), ticks=ticks)
    encode("src/a/turned.MOV", 3, tune=lambda stream: stream.set_display_rotation(90))
    encode("src/b/twin.avi", 2, "mpeg4")
    encode("src/b/twin.mp4", 4)
    Path("src/b/empty.mp4").touch()
    Path("src/train.csv").write_text("a/vfr.mkv 0\nb/twin.avi 1\nb/twin.mp4 1\n")
    before = {path: path.read_bytes() for path in Path("src").rglob("*.*")}
    assert (
        "b/empty.mp4: it is empty" in cli("prepare", "src", "dst", "--short-side", 64, code=1).out
    )
    assert before == {path: path.read_bytes() for path in Path("src").rglob("*.*")}
    assert full_decode("dst/a/turned.mp4")[0].shape == (118, 64, 3)
    assert list(map(number_in, full_decode("dst/a/vfr.mp4"))) == list(range(60))
    with av.open("dst/a/vfr.mp4") as container:
        frames = list(container.decode(video=0))
    assert np.allclose([frame.time for frame in frames], np.array(ticks) / 30, atol=1e-3)
    assert "".join(" IPB"[frame.pict_type] for frame in frames[:10]) == "IBBBBBBBPB"
    listed = read_dataset(DataConfig(format="list", root="dst")).splits["train"]
    assert [len(index_of(Path("dst", video.name))) for video in listed] == [60, 2, 4]
    encode("src/b/empty.mp4", 2)
    assert "1 written, 4 already" in cli("prepare", "src", "dst", "--short-side", 64).out


def test_prepared_files_need_no_scan_until_they_are_edited(cli, monkeypatch):
    encode("src/a.mp4", 70)
    cli("prepare", "src", "dst")
    path, every = Path("dst/a.mp4"), full_decode("dst/a.mp4")
    with monkeypatch.context() as patch:
        patch.setattr(read, "scan", lambda _: pytest.fail("scanned"))
        assert np.array_equal(read_frames(path, range(69, 0, -5)), every[69:0:-5])
    assert np.array_equal(index_of(path).frames, scan(path).frames)
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", b"OtherHandler"))
    assert not index_of(path).prepared


@pytest.mark.parametrize("target", ["src", "src/fast", ".", "taken"])
def test_prepare_overwrites_nothing(target, cli):
    encode("src/a.mp4", 2)
    encode("taken/a.mp4", 3)
    assert "Choose" in cli("prepare", "src", target, code=1).err


def test_check_finds_damage_and_leaks(colours, cli):
    assert "No faults" in cli("check", colours).out
    shutil.copytree(colours, "data")
    shutil.copy("data/train/red/train0.mp4", "data/val/red/leak.mov")
    shutil.copy("data/train/blue/train0.mp4", "data/train/blue/again.mp4")
    os.truncate("data/train/green/train1.mp4", 2000)
    scrambled = bytearray(encode("data/val/blue/scrambled.mp4", 90).read_bytes())
    scrambled[4000:9000] = np.random.default_rng(0).bytes(5000)
    Path("data/val/blue/scrambled.mp4").write_bytes(scrambled)
    found = json.loads(cli("check", "data", "--json", code=1).out)
    assert list(found["damaged"]) == ["train/green/train1.mp4", "val/blue/scrambled.mp4"]
    assert found["duplicates_across_splits"] == [["train/red/train0.mp4", "val/red/leak.mov"]]
    assert found["duplicates"] == [["train/blue/again.mp4", "train/blue/train0.mp4"]]
    assert found["classes"]["red"] == {"train": 4, "val": 3}
    assert (found["sizes"], found["rates"], len(found["short"])) == ({"48x40": 19}, {"30": 19}, 19)
    assert "val/red/leak.mov" in cli("check", "data", code=1).out


def test_parts_of_one_video_leak_only_if_they_overlap(cli):
    encode("data/a.mp4", 90)
    Path("data/train.csv").write_text("path,label,start,end\na.mp4,x,0,2\n")
    for start, code in (2, 0), (1.5, 1):
        Path("data/val.csv").write_text(f"path,label,start,end\na.mp4,x,{start},3\n")
        cli("check", "data", "--data", "list", code=code)
