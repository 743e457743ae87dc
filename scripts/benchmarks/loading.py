"""The loader on one core, from a file's name to its cropped uint8 clip."""

import random
import statistics
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor

from nlvideo.clips import Clip, Views
from nlvideo.data import testing, training
from nlvideo.data.records import Dataset, Video, VideoList
from nlvideo.video import read as reading
from nlvideo.video.encode import write_fast_copy
from scripts.benchmarks import readers
from scripts.benchmarks.timing import OURS, seconds, show

_TASKS = {
    "8x8 training": Clip(),
    "32x2 training": Clip(frames=32, stride=2),
    "10-clip test": Views(),
}
_MIN_PSNR = 24  # dB; the two sides round crops and filter differently


def compare(title: str, files: list[Path], scratch: Path, samples: int) -> None:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    copies = [scratch / f"{number}.mp4" for number in range(len(files))]
    for file, copy in zip(files, copies, strict=True):
        write_fast_copy(file, copy, 256)
    for task, kind in _TASKS.items():
        count = max(samples // 4, 1) if isinstance(kind, Views) else samples
        original, prepared = (_measure(paths, kind, count) for paths in (files, copies))
        show(f"{title}, {task}", original)
        show(f"{title}, {task}, prepared", prepared)
        peer = min((name for name in original if not name.startswith(OURS)), key=original.get)
        show(f"{title}, {task}, ours prepared", {OURS: prepared[OURS], peer: original[peer]})
    torch.set_num_threads(threads)


def _measure(files: list[Path], kind: Clip | Views, count: int) -> dict[str, float]:
    """Mean seconds a clip, which is what limits a loader. All read the same frames and pixels."""
    times, likeness = defaultdict(list), defaultdict(list)
    for number in range(count):
        path = files[number % len(files)]
        ours = _real_loader(path, kind, number)
        pixels, request = _observe(ours)
        contenders = {OURS: ours}
        for name, decoder in readers.installed().items():
            contenders[name] = partial(_peer, decoder, path, request, isinstance(kind, Clip))
            if number < 3:  # it also warms the peer up
                error = (contenders[name]().float() - pixels).square().mean()
                likeness[name].append(float(10 * torch.log10(255**2 / error)))
        for name in random.Random(number).sample(list(contenders), len(contenders)):
            times[name].append(seconds(contenders[name]))
        reading._remembered_index.cache_clear()
        times[f"{OURS}, first read"].append(seconds(ours))
    for name, values in likeness.items():
        if max(values) < _MIN_PSNR:
            print(f"  {name} gives other pictures than ours here: {max(values):.0f} dB at best.")
    return {name: statistics.fmean(taken) for name, taken in times.items()}


def _peer(decoder: readers.Decoder, path: Path, request: reading.Request, batch: bool) -> Tensor:
    """For training, both sides also copy the clip into its batch."""
    pixels = readers.read(decoder, path, request)
    return torch.stack([pixels])[0] if batch else pixels


def _real_loader(path: Path, kind: Clip | Views, seed: int) -> Callable[[], Tensor]:
    video = Video(path.name, ("any",))
    if isinstance(kind, Views):
        return lambda: testing.read_views(path.parent, video, Clip(), kind).frames
    dataset = Dataset(root=path.parent, classes=("any",), splits={"train": VideoList([video])})
    clips = training.TrainingClips(dataset, kind, seed=seed, flip=False)
    return lambda: clips[[training.Draw(0, 0, 0)]].frames[0]


def _observe(loader: Callable[[], Tensor]) -> tuple[Tensor, reading.Request]:
    """What the loader returns, and what it asked of the file."""
    with patch.object(reading, "_fill", wraps=reading._fill) as fill:
        pixels = loader()
    (request,) = fill.call_args.args[2]
    return pixels, request
