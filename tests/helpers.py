import csv
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

import nlvideo
from nlvideo.data.config import DataConfig
from nlvideo.data.formats import read_dataset
from nlvideo.video.encode import write_pictures

ROOT = Path(__file__).parents[1]
FUNCTIONS = ["embedded_gaussian", "gaussian", "dot_product", "concatenation"]
FUNCTIONS += ["disentangled", "global_context"]
EXTENTS = ["spacetime", "space", "time"]
TINY = [
    *("model=c2d_tiny", "init=scratch", "nl.at=res3"),
    *("clip.frames=4", "clip.stride=2", "clip.crop=32", "test.clips=2"),
    *("train.epochs=2", "train.batch_size=4", "train.lr=0.003"),
]
COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


def keys_of(*overrides):
    return dict(override.split("=", 1) for override in overrides)


def train(root, folder, *overrides, on_event=None):
    """The tiny network, through the Python interface."""
    keys = keys_of(*TINY, f"data.root={root}", f"run.dir={folder}", *overrides)
    return nlvideo.train(keys, on_event=on_event)


def write_colour_classes(root, counts=(("train", 4), ("val", 2)), classes=COLOURS):
    random = np.random.default_rng(0)
    for split, count in counts:
        for name, colour in classes.items():
            for number in range(count):
                noise = random.integers(-40, 40, (12, 10, 12, 3)).repeat(4, 1).repeat(4, 2)
                path = root / split / name / f"{split}{number}.mp4"
                write_pictures(path, (noise + colour).astype(np.uint8), 30)
    return root


def write_scene(path, scene, take=0, frames=4):
    """The takes of one scene look alike, and those of different scenes do not."""
    backdrop = np.random.default_rng(scene).integers(40, 216, (16, 16, 3)).repeat(2, 0).repeat(2, 1)
    noise = np.random.default_rng([scene, take]).integers(-12, 12, (frames, 32, 32, 3))
    write_pictures(Path(path), (backdrop + noise).astype(np.uint8), 30)


def make(files, root="data"):
    """Write files from their texts or, given only names, empty ones."""
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read_data(kind="folder", **keys):
    return read_dataset(DataConfig(format=kind, root="data", **keys))


def labelled(dataset, split="train"):
    return [(video.name, *video.labels) for video in dataset.splits[split]]


def numbered_picture(number, height=96, width=176):
    """A frame's number in twelve stripes, above a moving texture."""
    y, x = np.mgrid[:height, :width]
    picture = np.stack([(x * 3 + number * 5) % 256, (y * 4 + number * 3) % 256, x ^ y], -1)
    picture[: height // 2] = 255 * (number >> (x[0] * 12 // width) & 1)[:, None]
    return picture.astype(np.uint8)


def number_in(picture):
    height, width, _ = picture.shape
    stripes = np.asarray(picture)[height // 4, (2 * np.arange(12) + 1) * width // 24, 1]
    return int(((stripes > 128) << np.arange(12)).sum())


def encode(
    path,
    pictures,
    codec="libx264",
    *,
    rate=30,
    ticks=None,
    options=None,
    tune=None,
    pixels="yuv420p",
):
    """Write a video with PyAV alone. `ticks` are times in frames; `tune` edits the stream."""
    pictures = list(
        map(numbered_picture, range(pictures)) if isinstance(pictures, int) else pictures
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, options or {})
        encoder = stream.codec_context
        first = pictures[0]
        is_frame = isinstance(first, av.VideoFrame)
        encoder.height, encoder.width = (first.height, first.width) if is_frame else first.shape[:2]
        encoder.pix_fmt, encoder.thread_count = pixels, 1
        if tune:
            tune(stream)
        for number, picture in enumerate(pictures):
            frame = (
                picture
                if isinstance(picture, av.VideoFrame)
                else av.VideoFrame.from_ndarray(picture)
            )
            frame.pts, frame.time_base = ticks[number] if ticks else number, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)


def full_decode(path):
    """The oracle: every frame in order, by PyAV alone."""
    lenient = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
    with av.open(str(path), **lenient) as container:
        stream = container.streams.best("video")
        stream.codec_context.thread_count = 1
        pictures = []
        for packet in container.demux(stream):
            with suppress(av.FFmpegError):  # as a player does
                pictures += [f.to_ndarray(format="rgb24", threads=1) for f in packet.decode()]
        return pictures


def write_frame_folder(folder, numbers, pattern="img_{:05d}.jpg", draw=numbered_picture):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in numbers:
        Image.fromarray(draw(number)).save(Path(folder, pattern.format(number)))
    return Path(folder)


@torch.no_grad()
def awaken(model):
    """Randomise what starts at zero or one: at those values, every variant of a block agrees."""
    for module in model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.weight.uniform_(0.3, 0.7)
            module.bias.normal_(0, 0.1)
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.7, 1.3)
        elif isinstance(module, torch.nn.Linear):
            module.weight.normal_(0, module.in_features**-0.5)
            if module.bias is not None:
                module.bias.normal_(0, 0.1)
    return model


def start(*arguments, launcher=(), **environment):
    """The program in a process group of its own."""
    return subprocess.Popen(
        [sys.executable, *launcher, "-m", "nlvideo", *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def free_port_option():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"--master-port={probe.getsockname()[1]}"


def finished(process, code=0):
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == code, output
    return output


def wait_for_step(folder, step, process):
    deadline = time.monotonic() + 180
    while not any(row["step"] >= step for row in log_of(folder)):
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.02)


def log_of(folder):
    path = Path(folder, "metrics.jsonl")
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def results_of(folder):
    return json.loads(Path(folder, "results.json").read_text())


def predictions_of(folder):
    return rows_of(Path(folder, "predictions.csv"))


def rows_of(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def contents_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def weights_of(folder):
    return load_file(Path(folder, "model.safetensors"))


def assert_same_run(one, other):
    torch.testing.assert_close(weights_of(one), weights_of(other), rtol=0, atol=0)
    timings = ("clips_per_second", "data_wait")
    logs = [
        [{k: v for k, v in row.items() if k not in timings} for row in log_of(f)]
        for f in (one, other)
    ]
    assert logs[0] == logs[1]
