import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlvideo import UserError
from nlvideo.data import looks
from nlvideo.data.config import DataConfig
from nlvideo.data.footage import Seen
from nlvideo.data.formats import read_dataset
from nlvideo.data.partition import Group, class_sizes, deal_folds, hold_out
from nlvideo.data.splitting import divide
from tests.helpers import make, read_data, write_scene

CLASSES = st.dictionaries(st.sampled_from("abcde"), st.integers(1, 4), min_size=1, max_size=3)
GROUPS = st.lists(CLASSES.map(lambda c: Group(sum(c.values()), c)), min_size=1, max_size=60)


def split(kind="folder", **keys):
    dataset = divide(read_data(kind, **keys), DataConfig(**keys), Seen())
    return [{video.name for video in videos} for videos in dataset.splits.values()]


def folders(names):
    return {Path(name).parent.name for name in names}


@settings(derandomize=True, database=None, max_examples=300)
@given(GROUPS, st.floats(0.1, 0.5))
def test_about_the_share_is_held_out_and_every_class_trains(groups, share):
    chosen = hold_out(groups, share)
    kept = [group for number, group in enumerate(groups) if number not in chosen]
    assert class_sizes(kept).keys() == class_sizes(groups).keys()
    total, held = sum(g.size for g in groups), sum(groups[number].size for number in chosen)
    if len(groups) >= 20:
        assert abs(held - share * total) <= max(0.02 * total + 2, *(g.size for g in groups))


@settings(derandomize=True, database=None, max_examples=200)
@given(GROUPS, st.integers(2, 6))
def test_folds_share_no_group_and_each_leaves_every_class_in_training(groups, count):
    folds = deal_folds(groups, count)
    assert sum(map(len, folds)) == len(set().union(*folds))
    for fold in folds:
        kept = [group for number, group in enumerate(groups) if number not in fold]
        assert class_sizes(kept).keys() == class_sizes(groups).keys()
    spread = Counter(name for group in groups for name in group.classes)
    if min(spread.values()) > 3:
        assert set().union(*folds) == set(range(len(groups)))


def test_a_drawn_split_is_stratified_and_keeps_recordings_together():
    make([f"a/take{take}/{clip}.mp4" for take in range(10) for clip in range(3)])
    make([f"b/v_b_g{take:02d}_c0{clip}.avi" for take in range(5) for clip in range(2)])
    train, val = split()
    assert Counter(name[0] for name in val) == {"a": 6, "b": 2}
    assert not {name[:-5] for name in train} & {name[:-5] for name in val}
    assert val == split()[1] != split(split_seed=1)[1]


@pytest.mark.parametrize("kind", ["folder", "list"])
def test_sub_folders_hold_together_across_classes(kind):
    names = [f"{name}/day{day}/{n}.mp4" for name in "ab" for day in range(5) for n in range(3)]
    make(names)
    if kind == "list":
        make({"train.csv": "\n".join(f"{name} {name[0]}" for name in names)})
    train, val = split(kind)
    assert (len(val), folders(train) & folders(val)) == (6, set())


def test_a_pattern_names_the_groups_and_folds_score_each_video_once():
    make(names := [f"{name}/cam{c}_{n}.mp4" for name in "ab" for c in range(6) for n in range(2)])
    folds = [split(group=r"(cam\d+)_", folds=3, fold=fold)[1] for fold in range(3)]
    assert sorted(name for fold in folds for name in fold) == names
    assert [len({name[2:6] for name in fold}) for fold in folds] == [2, 2, 2]
    with pytest.raises(UserError, match=r"finds no group in a/cam0_0\.mp4"):
        split(group="person")


def test_copies_and_look_alikes_stay_together_whatever_they_are_called(said):
    for scene in range(10):
        for take in range(2):
            write_scene(f"data/{'ab'[scene % 2]}/{take}-{scene}.mp4", scene, take)
        shutil.copy(f"data/{'ab'[scene % 2]}/0-{scene}.mp4", f"data/a/copy-{scene}.mp4")
    train, val = split()
    assert "Found 10 groups among 30 videos" in said[-1]
    assert (len(val), {name[-5] for name in train} & {name[-5] for name in val}) == (6, set())
    for path in list(Path("data").rglob("*.mp4")):
        path.rename(path.with_name(f"{path.name[::-1].encode().hex()}-{path.name[-5:]}"))
    assert {name[-5] for name in split()[1]} == {name[-5] for name in val}


def test_one_fixed_camera_is_still_split_and_says_so(said):
    for take in range(10):
        write_scene(f"data/{'ab'[take % 2]}/{take}.mp4", 0, take)
    assert len(split()[1]) == 2
    assert "could not all be kept together" in said[-1]


def test_many_videos_are_not_compared_by_their_looks(said, monkeypatch):
    monkeypatch.setattr(looks, "MAX_COMPARED", 9)
    monkeypatch.setattr(looks, "looks_of", lambda *_: pytest.fail("compared"))
    make([f"{name}/{number}.mp4" for name in "ab" for number in range(5)])
    assert len(split()[1]) == 2
    assert "data.group" in said[0]


def test_no_source_of_the_fight_clips_is_on_both_sides(assets):
    config = DataConfig(format="list", root=str(assets / "data/fight"))
    train, val = divide(read_dataset(config), config, Seen()).splits.values()
    assert not {video.group for video in train} & {video.group for video in val}
    assert 44 <= len(val) <= 53
