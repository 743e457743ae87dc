from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from nlvideo.clips import Clip, Views
from nlvideo.data.loader import load
from nlvideo.data.order import Draw, Order
from nlvideo.data.records import Dataset, Video, VideoList
from nlvideo.data.sampling import part_of, training_window
from nlvideo.data.training_clips import TrainingClips
from nlvideo.data.views import plan_views, read_views
from nlvideo.video import file
from nlvideo.video.read import open_source
from nlvideo.video.timeline import Display
from tests.helpers import encode, number_in, numbered_picture

CLIP = Clip(frames=4, stride=6, crop=96, short_side=96, jitter=1)


def views_of(video, views, clip=CLIP):
    source = open_source(Path(video.name))
    plan = plan_views(source.timeline, part_of(source, video), clip, views)
    return read_views(source, plan)[torch.from_numpy(plan.clips)]


def numbers(video, clips=3, clip=CLIP):
    return [list(map(number_in, frames)) for frames in views_of(video, Views(clips=clips), clip)]


@pytest.mark.parametrize(
    ("rate", "frames", "expected"),
    [
        (30, 61, [[0, 6, 12, 18], [21, 27, 33, 39], [42, 48, 54, 60]]),
        (60, 121, [[0, 12, 24, 36], [42, 54, 66, 78], [84, 96, 108, 120]]),
        (10, 21, [[0, 2, 4, 6], [7, 9, 11, 13], [14, 16, 18, 20]]),
        (30, 9, [[0, 6, 8, 8]]),
    ],
)
def test_clips_span_the_same_time_at_any_rate(rate, frames, expected):
    encode("a.mp4", frames, rate=rate)
    assert numbers(Video("a.mp4")) == expected


def test_a_pause_holds_the_frame_on_screen():
    encode("a.mp4", 4, ticks=[0, 1, 2, 18])
    assert numbers(Video("a.mp4")) == [[0, 2, 2, 3]]


def test_parts_and_segments():
    encode("a.mp4", 100)
    assert numbers(Video("a.mp4", start=1, end=2), 2) == [[30, 36, 42, 48], [41, 47, 53, 59]]
    assert numbers(Video("a.mp4"), 1, replace(CLIP, sampling="segments")) == [[12, 37, 62, 87]]


@pytest.mark.parametrize(("frames", "clips"), [(9, 1), (24, 1), (25, 2), (72, 3), (400, 10)])
def test_automatic_clips_cover_the_video(frames, clips):
    encode("a.mp4", frames)
    assert len(numbers(Video("a.mp4"), "auto")) == clips


def test_all_views_cost_one_decode(monkeypatch):
    encode("a.mp4", 90)
    calls, decode = [], file.decode
    monkeypatch.setattr(file, "decode", lambda *a: calls.append(a) or decode(*a))
    views_of(Video("a.mp4"), Views(crops=3))
    assert len(calls) == 1


def test_the_long_side_is_capped():
    encode("a.mp4", [np.zeros((32, 320, 3), np.uint8)])
    assert views_of(Video("a.mp4"), Views()).shape == (1, 4, 96, 192, 3)


def test_scale_jitter_covers_the_papers_range():
    random = np.random.default_rng(0)
    windows = [training_window(Display(height=360, width=640), Clip(), random) for _ in range(2000)]
    assert {window.size[0] for window in windows} == set(range(256, 321))
    assert min(window.left for window in windows) == 0
    assert min(window.size[1] - window.left for window in windows) == 224


def drawn(order, steps):
    return [
        draw.video for _, batch in order.draws(steps, [range(order.batch_size)]) for draw in batch
    ]


def test_each_epoch_holds_every_video_in_a_new_order():
    order = Order(videos=VideoList(Video(str(n), ("a",)) for n in range(10)), seed=0, batch_size=4)
    first, second = drawn(order, range(3)), drawn(order, range(3, 6))
    assert set(first[:10]) == set(second[:10]) == set(range(10))
    assert first != second
    assert drawn(order, range(4, 6)) == second[4:]
    assert drawn(replace(order, repeats=2), range(1)) == [first[0]] * 2 + [first[1]] * 2


def test_balanced_sampling_evens_out_95_to_5():
    videos = VideoList(Video(str(n), ("rare" if n < 5 else "common",)) for n in range(100))
    order = Order(videos=videos, seed=0, batch_size=10, balanced=True)
    assert 450 < Counter(n < 5 for n in drawn(order, range(100)))[True] < 550


def clips_of(videos, clip=CLIP, flip=False, **facts):
    dataset = Dataset(root=Path(), classes=("a", "b"), splits={"train": VideoList(videos)}, **facts)
    clips = TrainingClips(dataset=dataset, seed=0, flip=flip)
    return lambda positions: clips.batch(clip, [Draw(0, position, 0) for position in positions])


def frames_of(batch):
    return torch.stack([sample.content for sample in batch.samples])


def test_workers_do_not_change_the_clips():
    encode("a.mp4", 60)
    clips, draws = clips_of([Video("a.mp4", ("a",))]), [[position] for position in range(4)]
    alone, helped = (
        [frames_of(b) for b in load(clips, draws, workers=n, pin=False)] for n in (0, 2)
    )
    assert torch.equal(torch.cat(alone), torch.cat(helped))
    assert torch.equal(frames_of(clips(range(4))), torch.cat(alone))
    assert (alone[0].dtype, torch.equal(alone[0], alone[1])) == (torch.uint8, False)


def test_a_flip_exchanges_mirrored_classes():
    picture = np.zeros((96, 96, 3), np.uint8)
    picture[:, :48] = 255
    encode("a.mp4", [picture])
    clips = clips_of([Video("a.mp4", ("a",))], flip=True, mirrored={"a": "b", "b": "a"})
    frames, targets = frames_of(batch := clips(range(16))), batch.targets
    assert torch.equal(frames[:, 0, 0, 0, 0] > 128, targets[:, 0] == 1)
    assert 0 < targets[:, 0].sum() < 16


def test_a_clip_takes_the_labels_of_the_spans_that_it_overlaps():
    encode("a.mp4", [numbered_picture(n, 96, 96) for n in range(120)])
    clips = clips_of([Video("a.mp4", ("a", "b"), spans=((0, 1.01), (2.99, 4)))])
    frames, targets = frames_of(batch := clips(range(30))), batch.targets
    expected = [[number_in(clip[0]) <= 30, number_in(clip[-1]) >= 90] for clip in frames]
    assert targets.bool().tolist() == expected


def test_a_damaged_video_is_replaced_with_its_label():
    encode("b.mp4", 5)
    Path("a.mp4").touch()
    batch = clips_of([Video("a.mp4", ("a",)), Video("b.mp4", ("b",))])([0])
    assert (batch.targets.tolist(), batch.failures) == ([[0, 1]], {"a.mp4": "it is empty"})
