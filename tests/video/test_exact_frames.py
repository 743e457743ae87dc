"""Whatever short cut the reader takes, a frame equals that of a plain decode from the start."""

import os
import zlib
from fractions import Fraction
from pathlib import Path
from random import Random

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlvideo import VideoError, read_frames
from nlvideo.video.file import decoding
from nlvideo.video.read import open_source
from tests.helpers import encode, full_decode, number_in, numbered_picture

X264 = {"g": "12", "bf": "3", "x264-params": "scenecut=0:b-adapt=0"}
X265 = "keyint=12:log-level=none:pools=none:frame-threads=1"
STREAMS = {
    "pyramid.mp4": ("libx264", X264),
    "open_gop.mp4": ("libx264", {"x264-params": "keyint=12:open-gop=1:b-adapt=0:scenecut=0"}),
    "interlaced.ts": ("libx264", {"x264-params": "keyint=12:interlaced=1"}),
    "h264.avi": ("libx264", X264),
    "h264.mkv": ("libx264", X264),
    "h264.ts": ("libx264", X264),
    "h264.flv": ("libx264", X264),
    "hevc.mp4": ("libx265", {"x265-params": X265}),
    "mpeg4.avi": ("mpeg4", {"g": "12", "bf": "2", "b": "900k"}),
    "mpeg4.mp4": ("mpeg4", {"g": "12", "bf": "2", "b": "900k"}),
    "mpeg2.mpg": ("mpeg2video", {"g": "12", "bf": "2", "b": "900k"}),
    "vp8.webm": ("libvpx", {"g": "12", "cpu-used": "8"}),
    "vp9.webm": ("libvpx-vp9", {"g": "12", "cpu-used": "8"}),
    "av1.mkv": ("libsvtav1", {"g": "12", "preset": "11"}),
    "wmv.wmv": ("wmv2", {"g": "12", "b": "900k"}),
    "h264.h264": ("libx264", X264),
    "baseline.mov": ("libx264", {"g": "12", "profile": "baseline"}),
    "matrices.mp4": ("libx264", {"x264-params": "keyint=12:cqm=jvt:slices=3"}),
    "lossless.mp4": ("libx264", {"g": "12", "qp": "0"}),
    "hevc.ts": ("libx265", {"x265-params": f"{X265}:bframes=4:b-adapt=0"}),
    "closed.mkv": ("libx265", {"x265-params": f"{X265}:open-gop=0:temporal-layers=3"}),
    "simple.avi": ("mpeg4", {"g": "12", "b": "900k"}),
    "wmv1.avi": ("wmv1", {"g": "12", "b": "900k"}),
    "flv.flv": ("flv", {"g": "12", "b": "900k"}),
    "mpeg2.ts": ("mpeg2video", {"g": "12", "bf": "2", "b": "900k"}),
    "ffv1.mkv": ("ffv1", {"g": "12"}),
    "refresh.mp4": ("libx264", {"x264-params": "keyint=12:intra-refresh=1"}),
}
FRAMES = 100
PROVED = {
    "pyramid.mp4",
    "h264.ts",
    "matrices.mp4",
    "hevc.mp4",
    "closed.mkv",
    "mpeg4.avi",
    "vp9.webm",
}


def forbid_fallback(patch):
    patch.setattr(decoding, "decode_plainly", lambda _: pytest.fail("decoded from the start"))


@pytest.mark.parametrize("name", STREAMS)
def test_any_frames_equal_those_of_a_full_decode(name, monkeypatch):
    codec, options = STREAMS[name]
    path = encode(name, FRAMES, codec, options=options)
    every = full_decode(path)
    source = open_source(path)
    assert len(source.timeline) == FRAMES
    assert name not in PROVED or source.index.checksums is None
    assert np.allclose(source.timeline.times, np.arange(FRAMES) / 30, atol=2e-3)
    if name not in ("refresh.mp4", "mpeg2.mpg"):  # no true keyframes; no packet positions
        forbid_fallback(monkeypatch)

    @settings(max_examples=12, deadline=None, derandomize=True, database=None)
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
    assert len(open_source(path).timeline) == len(every)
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
    damaged, random = {"empty", "nomoov", "audio"}, np.random.default_rng(0)
    folders = [assets / "data" / name for name in ("awkward", "kinetics", "ucf10")]
    for path in sorted(path for folder in folders for path in folder.rglob("*.*")):
        if path.stem in damaged:
            with pytest.raises(VideoError):
                read_frames(path, [0])
            continue
        digests = [zlib.crc32(np.ascontiguousarray(frame)) for frame in full_decode(path)]
        source = open_source(path)
        assert len(source.timeline) == len(digests), path
        numbers = sorted({*random.integers(len(digests), size=6).tolist(), len(digests) - 1})
        for number, frame in zip(numbers, source.frames(numbers), strict=True):
            pixels = np.ascontiguousarray(frame.to_ndarray(format="rgb24", threads=1))
            assert zlib.crc32(pixels) == digests[number], (path, number)


def test_unwanted_frames_are_not_decoded():
    path = encode("a.mp4", FRAMES, options=X264)
    runs, original = [], decoding._decode_run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            decoding, "_decode_run", lambda *a: (runs.append(f) or f for f in original(*a))
        )
        assert number_in(read_frames(path, [94])[0]) == 94
    assert len(runs) < 94 - 84


def assert_each_frame_is_exact(path, step=1):
    every = full_decode(path)
    assert len(open_source(path).timeline) == len(every)
    for number in range(0, len(every), step):
        assert np.array_equal(read_frames(path, [number])[0], every[number]), number


def spliced(name, random, target):
    """Pieces of two encodes of different pictures, joined without encoding them again."""
    codec, options = STREAMS[name]
    other = {**options, "crf": "35"} if random.random() < 0.4 and "lib" in codec else options
    files = [
        encode(f"0{name}", 50, codec, options=options),
        encode(f"1{name}", map(numbered_picture, range(700, 750)), codec, options=other),
    ]
    with av.open(str(target), "w") as writer:
        stream, clock = None, Fraction(1)
        for piece in range(3):
            with av.open(str(random.choice(files))) as reader:
                stream = stream or writer.add_stream_from_template(reader.streams.video[0], True)
                packets = [packet for packet in reader.demux() if packet.size]
            keys = [number for number, packet in enumerate(packets) if packet.is_keyframe]
            cuts = [*keys, len(packets)] if random.random() < 0.7 else range(len(packets))
            first, last = sorted(random.sample(cuts, 2))
            first = first if piece or random.random() < 0.3 else 0
            for place, packet in enumerate(packets[first:last]):
                known = packet.pts is not None and packet.dts is not None
                lead = (packet.pts - packet.dts) * packet.time_base if known else 0
                packet.dts = round((clock + Fraction(place, 30)) / packet.time_base)
                packet.pts = packet.dts + round(lead / packet.time_base)
                packet.stream = stream
                writer.mux(packet)
            clock += Fraction(last - first + random.choice([0, 5]), 30)
    return Path(target)


@pytest.mark.parametrize("seed", range(int(os.environ.get("NLVIDEO_TEST_SPLICES", 2))))
@pytest.mark.parametrize(
    "name",
    [
        *("pyramid.mp4", "open_gop.mp4", "baseline.mov", "h264.ts", "hevc.mp4", "hevc.ts"),
        *("closed.mkv", "mpeg4.avi", "mpeg4.mp4", "mpeg2.ts", "vp9.webm", "av1.mkv"),
    ],
)
def test_cut_and_joined_files_equal_a_full_decode(name, seed):
    path = spliced(name, Random(f"{name} {seed}"), f"joined{name}")
    try:
        open_source(path)
    except VideoError as error:  # much of it leans on frames that were cut out
        assert "do not decode" in error.cause or not full_decode(path)  # noqa: PT017
    else:
        assert_each_frame_is_exact(path, step=2)


def test_frames_that_share_a_position_in_a_wmv():
    pictures = np.zeros((150, 48, 64, 3), np.uint8)
    for number, picture in enumerate(pictures):
        picture[16:32, number % 3 * 16 :][:, :16] = 100 + number
    assert_each_frame_is_exact(encode("small.wmv", pictures, "wmv2", options={"g": "12"}), step=7)


@pytest.mark.parametrize("name", ["a.avi", "a.mov"])
def test_a_palette_that_only_the_first_packet_carries(name):
    palette = np.random.default_rng(0).integers(256, size=(256, 4), dtype=np.uint8)
    indices = [numbered_picture(number)[..., 0].copy() for number in range(8)]
    frames = [av.VideoFrame.from_ndarray((picture, palette), "pal8") for picture in indices]
    assert_each_frame_is_exact(encode(name, frames, "rawvideo", pixels="pal8"))


def test_colours_do_not_depend_on_where_decoding_began():
    def tag(stream):
        context = stream.codec_context
        context.colorspace = context.color_primaries = context.color_trc = 1

    parts = [encode(f"{n}.ts", 24, options=X264, tune=tag if n == 1 else None) for n in range(3)]
    Path("joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert_each_frame_is_exact(Path("joined.ts"), step=5)
