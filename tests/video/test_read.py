import os
import time
import zlib
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nlvideo import UserError, VideoError, read_frames
from nlvideo.video import decode, read, watchdog
from nlvideo.video.encode import write_fast_copy, write_pictures
from nlvideo.video.picture import Window
from nlvideo.video.read import Request, index_of
from tests.helpers import encode, full_decode, number_in, numbered_picture

X264 = {"g": "12", "bf": "3", "x264-params": "scenecut=0:b-adapt=0"}
STREAMS = {
    "pyramid.mp4": ("libx264", X264),
    "open_gop.mp4": ("libx264", {"x264-params": "keyint=12:open-gop=1:b-adapt=0:scenecut=0"}),
    "interlaced.ts": ("libx264", {"x264-params": "keyint=12:interlaced=1"}),
    "h264.avi": ("libx264", X264),
    "h264.mkv": ("libx264", X264),
    "h264.ts": ("libx264", X264),
    "h264.flv": ("libx264", X264),
    "hevc.mp4": ("libx265", {"x265-params": "keyint=12:log-level=none:pools=none:frame-threads=1"}),
    "mpeg4.avi": ("mpeg4", {"g": "12", "bf": "2", "b": "900k"}),
    "mpeg4.mp4": ("mpeg4", {"g": "12", "bf": "2", "b": "900k"}),
    "mpeg2.mpg": ("mpeg2video", {"g": "12", "bf": "2", "b": "900k"}),
    "vp8.webm": ("libvpx", {"g": "12", "cpu-used": "8"}),
    "vp9.webm": ("libvpx-vp9", {"g": "12", "cpu-used": "8"}),
    "av1.mkv": ("libsvtav1", {"g": "12", "preset": "11"}),
    "wmv.wmv": ("wmv2", {"g": "12", "b": "900k"}),
    "refresh.mp4": ("libx264", {"x264-params": "keyint=12:intra-refresh=1"}),
}
FRAMES = 100


def forbid_fallback(patch):
    patch.setattr(decode, "decode_all", lambda _: pytest.fail("decoded from the start"))


@pytest.mark.parametrize("name", STREAMS)
def test_any_frames_equal_those_of_a_full_decode(name, monkeypatch):
    codec, options = STREAMS[name]
    path = encode(name, FRAMES, codec, options=options)
    every = full_decode(path)
    assert len(index_of(path)) == FRAMES
    assert np.allclose(index_of(path).times, np.arange(FRAMES) / 30, atol=2e-3)
    if name not in ("refresh.mp4", "mpeg2.mpg"):  # no true keyframes; no packet positions
        forbid_fallback(monkeypatch)

    @settings(max_examples=25, deadline=None, derandomize=True, database=None)
    @given(st.lists(st.integers(0, FRAMES - 1), min_size=1, max_size=6))
    def check(numbers):
        frames = read_frames(path, numbers).numpy()
        assert list(map(number_in, frames)) == numbers
        assert np.array_equal(frames, [every[number] for number in numbers])

    check()


def remux(source, target, change):
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for packet in change([packet for packet in reader.demux() if packet.size]):
            packet.stream = stream
            writer.mux(packet)
    return Path(target)


def shifted(packets, frames):
    for packet in packets:
        shift = int(Fraction(frames, 30) / packet.time_base)
        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
        yield packet


def decode_times_only(packets):
    for packet in shifted(packets, 2):
        packet.pts = packet.dts
        yield packet


def all_flagged_as_keys(packets):
    for packet in packets:
        packet.is_keyframe = True
        yield packet


@pytest.mark.parametrize(
    ("source", "target", "change"),
    [
        ("pyramid.mp4", "edit_list.mp4", lambda packets: shifted(packets, -17)),
        ("pyramid.mp4", "late.mp4", lambda packets: shifted(packets, 300)),
        ("pyramid.mp4", "no_keyframe_first.mkv", lambda packets: packets[5:]),
        ("pyramid.mp4", "no_display_times.mp4", decode_times_only),
        ("pyramid.mp4", "false_keyframes.mp4", all_flagged_as_keys),
        (
            "open_gop.mp4",
            "cut.mkv",
            lambda p: p[[i for i, q in enumerate(p) if q.is_keyframe][2] :],
        ),
    ],
)
def test_careless_remuxing_changes_nothing(source, target, change):
    codec, options = STREAMS[source]
    path = remux(encode(source, 60, codec, options=options), target, change)
    every = full_decode(path)
    assert len(index_of(path)) == len(every)
    for number, expected in enumerate(every):
        assert np.array_equal(read_frames(path, [number])[0], expected)


def test_packed_b_frames(monkeypatch):
    """DivX keeps a B-frame in its P-frame's packet, and fills the gap with a placeholder."""
    pictures = [numbered_picture(number, 128, 176) for number in range(41)]
    plain = encode("plain.avi", pictures, "mpeg4", options={"g": "12", "bf": "1", "b": "900k"})

    def pack(packets):
        data = [bytes(packet).replace(b"Lavc", b"DivX503b1393p ") for packet in packets]
        for number in range(2, len(data), 2):
            data[number - 1 : number + 1] = data[number - 1] + data[number], b"\0\0\1\xb6\x51\xcf"
        for number, (payload, old) in enumerate(zip(data, packets, strict=True)):
            packet = av.Packet(payload)
            packet.pts = packet.dts = number
            packet.time_base, packet.is_keyframe = old.time_base, old.is_keyframe
            yield packet

    path = remux(plain, "packed.avi", pack)
    every = full_decode(path)
    assert list(map(number_in, every)) == list(range(41))
    forbid_fallback(monkeypatch)
    for number, expected in enumerate(every):
        assert np.array_equal(read_frames(path, [number])[0], expected)


def test_real_files_equal_a_full_decode(assets, monkeypatch):
    forbid_fallback(monkeypatch)
    damaged, random = {"empty", "nomoov", "audio", "cut"}, np.random.default_rng(0)
    folders = [assets / "data" / name for name in ("awkward", "kinetics", "ucf10")]
    for path in sorted(path for folder in folders for path in folder.rglob("*.*")):
        if path.stem in damaged:
            with pytest.raises(VideoError):
                read_frames(path, [0])
            continue
        digests = [zlib.crc32(np.ascontiguousarray(frame)) for frame in full_decode(path)]
        index = index_of(path)
        assert len(index) == len(digests), path
        numbers = [*random.integers(len(index), size=6).tolist(), len(index) - 1]
        for number, frame in decode.decode(path, index, numbers):
            pixels = np.ascontiguousarray(frame.to_ndarray(format="rgb24", threads=1))
            assert zlib.crc32(pixels) == digests[number], (path, number)


def test_a_size_change_midway_keeps_the_first_size():
    parts = [
        encode(f"{h}.ts", [numbered_picture(n + h, h, 2 * h) for n in range(20)]) for h in (48, 96)
    ]
    Path("joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames = read_frames("joined.ts", [39, 0, 20])
    assert (frames.shape, list(map(number_in, frames))) == ((3, 48, 96, 3), [115, 48, 96])
    assert np.allclose(np.diff(index_of(Path("joined.ts")).times), 1 / 30)


def test_unwanted_frames_are_not_decoded():
    path = encode("a.mp4", FRAMES, options=X264)
    index, runs = index_of(path), []
    original = decode._decode_run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decode, "_decode_run", lambda *a: (runs.append(f) or f for f in original(*a)))
        assert number_in(read_frames(path, [94])[0]) == 94
    assert len(runs) < 94 - 84 < len(index)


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
    (part,) = read.read(path, lambda _: [Request([0], Window(size, 9, 30, 120, 144))])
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
    write_fast_copy(Path(name), Path("copy.mp4"), 128)
    (cropped,) = read.read(Path(name), lambda _: [Request([0], Window((150, 200), 3, 5, 128, 128))])
    for pictures in (
        read_frames(name, [0]),
        read_frames(name, [0], 51),
        cropped,
        read_frames("copy.mp4", [0]),
    ):
        assert np.abs(np.asarray(pictures, int) - colour).max() <= 4


def test_a_changed_file_is_indexed_again():
    assert len(index_of(encode("a.mp4", 10))) == 10
    assert len(index_of(encode("a.mp4", 20))) == 20


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.mp4"])
def test_a_truncated_file_is_damaged(name):
    if name == "a.mp4":  # with its header first, so that it still opens
        write_pictures(Path(name), map(numbered_picture, range(60)), 30)
    else:
        encode(name, 60, "mpeg4")
    os.truncate(name, os.path.getsize(name) * 3 // 4)
    with pytest.raises(VideoError, match="truncated"):
        read_frames(name, [0])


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
    monkeypatch.setattr(read, "scan", lambda _: time.sleep(5))
    with pytest.raises(VideoError, match=r"a\.mp4: reading timed out"):
        read_frames(encode("a.mp4", 3), [0])


def test_our_own_bug_is_not_blamed_on_the_file():
    with pytest.raises(TypeError):
        read.read(encode("a.mp4", 3), lambda index: index + 1)
