import os
import signal
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch

from nlvideo import UserError, VideoError, read_frames
from nlvideo.video import file, read, watchdog
from nlvideo.video.encode import write_fast_copy, write_pictures
from nlvideo.video.picture import Window
from nlvideo.video.read import Request, open_source
from tests.helpers import ROOT, encode, full_decode, number_in, numbered_picture, write_frame_folder


def timeline_of(path):
    return open_source(Path(path)).timeline


def test_a_size_change_midway_keeps_the_first_size():
    parts = [
        encode(f"{h}.ts", [numbered_picture(n + h, h, 2 * h) for n in range(20)]) for h in (48, 96)
    ]
    Path("joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames = read_frames("joined.ts", [39, 0, 20])
    assert (frames.shape, list(map(number_in, frames))) == ((3, 48, 96, 3), [115, 48, 96])
    assert np.allclose(np.diff(timeline_of("joined.ts").times), 1 / 30)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_pictures_come_out_upright(degrees, mirrored):
    def rotate(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    y, x = np.mgrid[:240, :320]
    path = encode("a.mp4", [np.stack([x * 0.7, y, x * 0], -1).astype(np.uint8)], tune=rotate)
    shown = np.rot90(full_decode(path)[0], degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.array_equal(read_frames(path, [0])[0], shown)
    size = tuple(side * 3 // 4 for side in shown.shape[:2])
    (part,) = read.read(open_source(path), [Request([0], Window(size, 9, 30, 120, 144))])
    expected = shown[
        np.ix_(
            ((np.arange(9, 129) + 0.5) * 4 / 3).astype(int),
            ((np.arange(30, 174) + 0.5) * 4 / 3).astype(int),
        )
    ]
    assert np.abs(part[0].astype(int) - expected).mean() < 2


def test_pixels_come_out_square():
    def stretch(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert read_frames(encode("a.mp4", 1, tune=stretch), [0]).shape == (1, 96, 264, 3)


@pytest.mark.parametrize(
    ("matrix", "kr", "kb"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)]
)
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("pixels", ["yuv420p", "yuv444p10le"])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_colours_follow_the_matrix_and_range(matrix, kr, kb, full, pixels, name):
    r, g, b = colour = np.array([200, 60, 110])
    luma = kr * r + (1 - kr - kb) * g + kb * b
    chroma = np.array([(b - luma) / (2 - 2 * kb), (r - luma) / (2 - 2 * kr)])
    values = (
        [luma, *(128 + chroma)] if full else [16 + luma * 219 / 255, *(128 + chroma * 224 / 255)]
    )
    frame = av.VideoFrame(256, 192, pixels)
    for plane, value in zip(frame.planes, values, strict=True):
        deep = "10" in pixels
        np.frombuffer(plane, np.uint16 if deep else np.uint8)[:] = round(value * (4 if deep else 1))
    frame.colorspace, frame.color_range = matrix, 1 + full
    with av.open(f"{name}", "w") as container:
        stream = container.add_stream("libx264", 30, {"qp": "0"})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 256, 192, pixels
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 1 + full
        container.mux(stream.encode(frame) + stream.encode())
    write_fast_copy(open_source(Path(name)), Path("copy.mp4"), 128, None)
    (cropped,) = read.read(
        open_source(Path(name)), [Request([0], Window((150, 200), 3, 5, 128, 128))]
    )
    for pictures in (
        read_frames(name, [0]),
        read_frames(name, [0], 51),
        cropped,
        read_frames("copy.mp4", [0]),
    ):
        assert np.abs(np.asarray(pictures, int) - colour).max() <= 4


def test_a_changed_file_is_indexed_again():
    assert len(timeline_of(encode("a.mp4", 10))) == 10
    assert len(timeline_of(encode("a.mp4", 20))) == 20


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.mp4"])
def test_a_recording_that_was_cut_short_serves_as_far_as_it_goes(name):
    if name == "a.mp4":  # with its header first, so that it still opens
        write_pictures(Path(name), map(numbered_picture, range(60)), 30)
    else:
        encode(name, 60, "mpeg4")
    os.truncate(name, os.path.getsize(name) * 3 // 4)
    every, timeline = full_decode(name), timeline_of(name)
    assert 30 < len(timeline) == len(every) < 60
    assert "cut short" in timeline.flaw
    assert np.array_equal(read_frames(name, [len(every) - 1])[0], every[-1])


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile real.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.ts\n#EXT-X-ENDLIST\n",
    ],
)
@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
def test_a_file_cannot_open_another(text, name):
    encode("real.ts", 5)
    Path(name).write_text(text)
    with pytest.raises(VideoError, match="not a video"):
        read_frames(name, [0])


def test_a_name_is_never_an_address():
    encode("a.mp4", 3).rename("concat:b%d.mp4")
    assert number_in(read_frames("concat:b%d.mp4", [2])[0]) == 2


def test_limits_and_bad_requests():
    path = encode("a.mp4", 3)
    assert read_frames(path, []).shape == (0, 96, 176, 3)
    assert read_frames(path, torch.tensor([1]), short_side=48).shape == (1, 48, 88, 3)
    with pytest.raises(UserError, match="no frame 3; use 0 to 2"):
        read_frames(path, [3])
    with pytest.raises(VideoError, match="8192"):
        read_frames(encode("wide.mp4", [np.zeros((16, 8200, 3), np.uint8)]), [0])
    with pytest.raises(VideoError, match="no such file"):
        read_frames("b.mp4", [0])


def test_a_hung_read_times_out_but_a_slow_one_does_not(monkeypatch):
    def slow():
        for _ in range(30):
            time.sleep(0.05)
            watchdog.heartbeat()
        return "done"

    monkeypatch.setattr(watchdog, "PATIENCE", 1)
    assert watchdog.watched(Path("a.mp4"), slow) == "done"
    monkeypatch.setattr(file, "scan", lambda *_: time.sleep(5))
    with pytest.raises(VideoError, match=r"a\.mp4: reading timed out"):
        read_frames(encode("a.mp4", 3), [0])


def test_time_spent_suspended_is_no_stall():
    program = """
import os, signal, time
from nlvideo.video import watchdog
watchdog.PATIENCE = 0.5
print(watchdog.watched("a.mp4", lambda: os.kill(os.getpid(), signal.SIGSTOP) or time.sleep(0.2)))
"""
    process = subprocess.Popen([sys.executable, "-c", program], cwd=ROOT)
    os.waitpid(process.pid, os.WUNTRACED)
    time.sleep(1)
    process.send_signal(signal.SIGCONT)
    assert process.wait() == 0


def test_our_own_bug_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setattr(file, "scan", lambda *_: None + 1)
    with pytest.raises(TypeError):
        read_frames(encode("a.mp4", 3), [0])


def test_remembered_indexes_are_bounded_by_bytes(monkeypatch):
    read.forget_sources()
    monkeypatch.setattr(read, "REMEMBERED_BYTES", 7000)
    paths = [encode(f"{number}.mp4", frames) for number, frames in enumerate([2, 2, 100])]
    first, second = map(open_source, paths[:2])
    assert (open_source(paths[0]), open_source(paths[1])) == (first, second)
    open_source(paths[2])
    assert open_source(paths[1]) is not second


@pytest.mark.parametrize("matrix", [3, 8, 10, 14])
def test_a_colour_matrix_that_ffmpeg_cannot_convert_is_replaced_by_a_near_one(matrix):
    grey = [np.full((48, 64, 3), 120, np.uint8)]
    path = encode("a.mp4", grey, tune=lambda s: setattr(s.codec_context, "colorspace", matrix))
    write_fast_copy(open_source(path), Path("copy.mp4"), 32, None)
    for name in "a.mp4", "copy.mp4":
        assert np.abs(read_frames(name, [0]).numpy().astype(int) - 120).max() <= 3


def timelines_with_copy(path):
    write_fast_copy(open_source(Path(path)), Path("copy.mp4"), 32, None)
    return timeline_of(path), timeline_of("copy.mp4")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_time_includes_a_held_last_frame(name):
    plain = encode("plain.mp4", 11, rate=10, options={"bf": "0"})
    with av.open(str(plain)) as reader, av.open(name, "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        packets = [packet for packet in reader.demux() if packet.size]
        packets[-1].duration *= 90
        for packet in packets:
            packet.stream = stream
            writer.mux(packet)
    assert [timeline.end for timeline in timelines_with_copy(name)] == pytest.approx([10, 10])


def test_time_counts_from_the_start_of_the_sound():
    with av.open("a.mkv", "w") as container:
        video, sound = container.add_stream("mpeg4", 10), container.add_stream("pcm_s16le", 8000)
        video.codec_context.width, video.codec_context.height = 176, 96
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 64_000), np.int16), "s16", "stereo")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux(sound.encode(silence))
        for number in range(10):
            frame = av.VideoFrame.from_ndarray(numbered_picture(number))
            frame.pts = 30 + number
            container.mux(video.encode(frame))
        container.mux(video.encode())
    for timeline in timelines_with_copy("a.mkv"):
        assert (timeline.times[0], timeline.end) == pytest.approx((3, 4))


@pytest.mark.parametrize(("name", "end"), [("a.ts", 2), ("a.mkv", 3601)])
def test_a_cameras_clock_jump_is_closed_but_a_recorders_pause_is_kept(name, end):
    encode(name, 20, rate=10, ticks=[*range(10), *range(36_000, 36_010)], options={"bf": "0"})
    assert timeline_of(name).end == pytest.approx(end)


def test_a_raw_stream_takes_the_rate_that_it_is_given():
    assert open_source(encode("a.h264", 20), 5).timeline.end == pytest.approx(4)
    assert open_source(encode("a.mp4", 20), 5).timeline.end == pytest.approx(20 / 30)


def test_a_frame_folder_is_read_in_the_order_of_its_numbers():
    write_frame_folder("clip", range(1, 13), "frame_{}.png")
    write_frame_folder("clip", range(1, 20), "flow_x_{}.png")
    Path("clip/frame_5.png").write_text("never opened")
    frames = read_frames("clip", [8, 9, 0])
    assert np.array_equal(frames, [numbered_picture(number) for number in (9, 10, 1)])
    with pytest.raises(VideoError, match=r"frame_5\.png is damaged"):
        read_frames("clip", [4])
    write_frame_folder("clip", range(3), "other_{}.png")
    with pytest.raises(VideoError, match="several series"):
        read_frames("clip", [0])
