"""The reader on one core, from a file's name to its cropped uint8 clip."""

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
from nlvideo.data import training_clips, views
from nlvideo.data.order import Draw
from nlvideo.data.records import Dataset, Video, VideoList
from nlvideo.data.sampling import part_of
from nlvideo.video.encode import write_fast_copy
from nlvideo.video.read import Request, forget_sources, open_source, read
from scripts.benchmarks import readers
from scripts.benchmarks.timing import OURS, seconds, show

_TASKS = {
    "8x8 training": Clip(),
    "32x2 training": Clip(frames=32, stride=2),
    "10-clip test": Views(),
}
_FIRST = f"{OURS}, first read"
_MIN_PSNR = 24  # dB; the two sides round crops and filter differently


def compare(title: str, files: list[Path], scratch: Path, samples: int) -> None:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    copies = prepared(files, scratch)
    for task, kind in _TASKS.items():
        count = max(samples // 4, 1) if isinstance(kind, Views) else samples
        original, fast = _measure(files, kind, count), _measure(copies, kind, count)
        peer = min((name for name in original if not name.startswith(OURS)), key=original.get)
        show(f"{title}, {task}", original)
        show(f"{title}, {task}, first read", {OURS: original[_FIRST], peer: original[peer]})
        show(f"{title}, {task}, prepared", fast)
        show(f"{title}, {task}, ours prepared", {OURS: fast[OURS], peer: original[peer]})
    torch.set_num_threads(threads)


def prepared(files: list[Path], scratch: Path) -> list[Path]:
    copies = [scratch / f"{number}.mp4" for number in range(len(files))]
    for file, copy in zip(files, copies, strict=True):
        write_fast_copy(open_source(file), copy, 256, None)
    return copies


def clips_of(files: list[Path], seed: int = 0) -> training_clips.TrainingClips:
    videos = VideoList(Video(str(file), ("0",)) for file in files)
    classes = tuple(map(str, range(400)))
    dataset = Dataset(root=Path(), classes=classes, splits={"train": videos})
    return training_clips.TrainingClips(dataset=dataset, seed=seed, flip=False)


def _measure(files: list[Path], kind: Clip | Views, count: int) -> dict[str, float]:
    """Mean seconds per clip, which is what limits a loader. All read the same frames and pixels."""
    times, likeness = defaultdict(list), defaultdict(list)
    for number in range(count):
        path = files[number % len(files)]
        ours = _real_loader(path, kind, number)
        pixels, request = _observe(ours, views if isinstance(kind, Views) else training_clips)
        contenders = {OURS: ours, _FIRST: partial(_first_read, ours)}
        for name, decoder in readers.installed().items():
            contenders[name] = partial(readers.read, decoder, path, request)
            if number < 3:  # it also warms the peer up
                error = (contenders[name]().float() - pixels).square().mean()
                likeness[name].append(float(10 * torch.log10(255**2 / error)))
        for name in random.Random(number).sample(list(contenders), len(contenders)):
            times[name].append(seconds(contenders[name]))
    for name, values in likeness.items():
        if max(values) < _MIN_PSNR:
            print(f"  {name} gives other pictures than ours here: {max(values):.0f} dB at best.")
    return {name: statistics.fmean(taken) for name, taken in times.items()}


def _first_read(loader: Callable[[], Tensor]) -> Tensor:
    forget_sources()
    return loader()


def _real_loader(path: Path, kind: Clip | Views, seed: int) -> Callable[[], Tensor]:
    if isinstance(kind, Clip):
        clips = clips_of([path], seed)
        return lambda: clips.batch(kind, [Draw(0, 0, 0)]).samples[0].content

    def test_views() -> Tensor:
        source = open_source(path)
        plan = views.plan_views(source.timeline, part_of(source, Video(path.name)), Clip(), kind)
        return views.read_views(source, plan)

    return test_views


def _observe(loader: Callable[[], Tensor], module: object) -> tuple[Tensor, Request]:
    """What the loader returns, and what its `module` asked of the file."""
    with patch.object(module, "read", wraps=read) as watched:
        pixels = loader()
    (request,) = watched.call_args.args[1]
    return pixels, request
