import json
import os
import shutil
from pathlib import Path

import av
import numpy as np
import pytest

from nlvideo import read_frames
from nlvideo.data.config import DataConfig
from nlvideo.data.formats import read_dataset
from nlvideo.video import file
from nlvideo.video.file.scan import scan
from nlvideo.video.read import open_source
from tests.helpers import encode, full_decode, make, number_in, write_frame_folder, write_scene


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
    assert [len(open_source(Path("dst", video.name)).timeline) for video in listed] == [60, 2, 4]
    encode("src/b/empty.mp4", 2)
    assert "1 written, 4 already" in cli("prepare", "src", "dst", "--short-side", 64).out


def test_a_video_is_prepared_to_the_same_bytes_each_time(cli):
    encode("src/a/v.mp4", 20)
    for copy in range(6):
        cli("prepare", "src", f"copy{copy}")
    assert len({path.read_bytes() for path in Path().glob("copy*/a/v.mp4")}) == 1


def test_prepared_files_need_no_scan_until_they_are_edited(cli, monkeypatch):
    encode("src/a.mp4", 70)
    cli("prepare", "src", "dst")
    path, every = Path("dst/a.mp4"), full_decode("dst/a.mp4")
    with monkeypatch.context() as patch:
        patch.setattr(file, "scan", lambda *_: pytest.fail("scanned"))
        assert np.array_equal(read_frames(path, range(69, 0, -5)), every[69:0:-5])
    assert np.array_equal(open_source(path).index.entries, scan(path)[1].entries)
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", b"OtherHandler"))
    assert not open_source(path).prepared


@pytest.mark.parametrize("target", ["src", "src/fast", ".", "taken"])
def test_prepare_overwrites_nothing(target, cli):
    encode("src/a.mp4", 2)
    encode("taken/a.mp4", 3)
    assert "Choose" in cli("prepare", "src", target, code=1).err


def test_copies_of_moved_or_replaced_videos_are_set_aside(cli):
    for number, name in enumerate(["a/moved", "a/gone", "a/replaced", "a/kept"]):
        write_scene(f"src/{name}.mp4", number)
    cli("prepare", "src", "dst")
    before = {path.name: path.read_bytes() for path in Path("dst/a").iterdir()}
    Path("src/b").mkdir()
    Path("src/a/moved.mp4").rename("src/b/moved.mp4")
    Path("src/a/gone.mp4").unlink()
    status = os.stat("src/a/replaced.mp4")
    write_scene("src/a/replaced.mp4", 9)
    os.utime("src/a/replaced.mp4", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "a/gone.mp4, a/moved.mp4, a/replaced.mp4" in cli("prepare", "src", "dst").err
    copies = sorted(str(path) for path in Path("dst").glob("[ab]/*"))
    assert copies == ["dst/a/kept.mp4", "dst/a/replaced.mp4", "dst/b/moved.mp4"]
    aside = {path.name: path.read_bytes() for path in Path("dst/.set-aside").rglob("*.mp4")}
    assert aside == {name: content for name, content in before.items() if name != "kept.mp4"}


def test_a_prepared_folder_refuses_another_source_but_not_its_own_moved(cli):
    write_scene("one/a/1.mp4", 1)
    write_scene("two/a/1.mp4", 2)
    cli("prepare", "one", "dst")
    assert "Choose a new folder" in cli("prepare", "two", "dst", code=1).err
    assert "1 already there" in cli("prepare", Path("one").rename("moved"), "dst").out


def test_frame_folders_are_checked_and_prepared(cli):
    write_frame_folder("src/a/clip", range(8, 14), "frame_{}.png")
    assert json.loads(cli("check", "src", "data.fps=3", "--json").out)["seconds"]["median"] == 2
    cli("prepare", "src", "dst", "data.fps=3")
    assert list(map(number_in, full_decode("dst/a/clip.mp4"))) == list(range(8, 14))
    assert open_source(Path("dst/a/clip.mp4")).timeline.end == pytest.approx(2)


def test_shared_groups_are_a_fault_and_look_alikes_are_only_named(cli):
    for name, scene, take in ("a", 0, 0), ("b", 0, 1), ("c", 1, 0):
        write_scene(f"data/{name}.mp4", scene, take)
    for group, code in ("g", 1), ("h", 0):
        make({"all.csv": f"path,label,split,group\na.mp4,x,train,g\nb.mp4,x,val,{group}\n"})
        found = json.loads(cli("check", "data", "--data", "list", "--json", code=code).out)
        assert found["groups_across_splits"] == ({"g": ["train", "val"]} if code else {})
        assert found["look_alikes_across_splits"] == [["a.mp4", "b.mp4"]]


def test_check_finds_damage_and_leaks(colours, cli):
    assert "No faults" in cli("check", colours).out
    shutil.copytree(colours, "data")
    shutil.copy("data/train/red/train0.mp4", "data/val/red/leak.mov")
    shutil.copy("data/train/blue/train0.mp4", "data/train/blue/again.mp4")
    os.truncate("data/train/green/train1.mp4", 200)
    scrambled = bytearray(encode("data/val/blue/scrambled.mp4", 90).read_bytes())
    scrambled[4000:9000] = np.random.default_rng(0).bytes(5000)
    Path("data/val/blue/scrambled.mp4").write_bytes(scrambled)
    found = json.loads(cli("check", "data", "--json", code=1).out)
    assert list(found["damaged"]) == ["train/green/train1.mp4", "val/blue/scrambled.mp4"]
    assert found["duplicates_across_splits"] == [["train/red/train0.mp4", "val/red/leak.mov"]]
    assert found["duplicates"] == [["train/blue/again.mp4", "train/blue/train0.mp4"]]
    assert found["classes"]["red"] == {"train": 4, "val": 3}
    assert (found["sizes"], len(found["short"])) == ({"48x40": 19}, 19)
    assert "val/red/leak.mov" in cli("check", "data", code=1).out


def test_parts_of_one_video_leak_only_if_they_overlap(cli):
    encode("data/a.mp4", 90)
    Path("data/train.csv").write_text("path,label,start,end\na.mp4,x,0,2\n")
    for start, code in (2, 0), (1.5, 1):
        Path("data/val.csv").write_text(f"path,label,start,end\na.mp4,x,{start},3\n")
        cli("check", "data", "--data", "list", code=code)
