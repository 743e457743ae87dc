"""The cores that a whole loader needs to feed one fast GPU, going by its processor time."""

import os
import random
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader

from nlvideo.clips import Clip
from nlvideo.data.loader import load
from nlvideo.data.order import Order
from nlvideo.models.backbones.pytorchvideo import pytorchvideo_hub
from nlvideo.video.read import forget_sources
from scripts.benchmarks.loading import clips_of, prepared
from scripts.benchmarks.timing import OURS, show

_CLIPS_PER_SECOND, _BATCH = 650, 8


def compare(title: str, files: list[Path], scratch: Path, batches: int) -> None:
    def listed(paths: list[Path]) -> list[Path]:
        return list(islice(cycle(paths), batches * _BATCH))

    clip, copies = Clip(), prepared(files, scratch)
    loaders = {
        OURS: partial(our_batches, listed(files), clip, _BATCH, remember=False),
        f"{OURS}, prepared": partial(our_batches, listed(copies), clip, _BATCH, remember=False),
        "pytorchvideo": partial(pytorchvideo_batches, listed(files), clip, _BATCH),
    }
    if find_spec("decord") and find_spec("mmcv"):
        loaders["mmaction2's steps"] = partial(_mmaction2_batches, listed(files), clip, _BATCH)
    spent = {name: _processor_seconds(loader) for name, loader in loaders.items()}
    cores = {name: time / (batches * _BATCH) * _CLIPS_PER_SECOND for name, time in spent.items()}
    show(f"{title}, cores for {_CLIPS_PER_SECOND} clips/s", cores, "cores")


def our_batches(
    files: list[Path], clip: Clip, size: int, workers: int, pin: bool, *, remember: bool = True
) -> Iterable[object]:
    """Without `remember`, each file is indexed anew, as in a data set too large for the cache."""
    clips = clips_of(files)
    order = Order(videos=clips.dataset.splits["train"], seed=0, batch_size=size)
    if not remember:
        vars(clips)["samples"] = partial(_and_forget, clips.samples)
    draws = order.draws(range(order.steps_per_epoch), [range(size)])
    return load(lambda item: clips.batch(clip, item[1]), draws, workers=workers, pin=pin)


def pytorchvideo_batches(
    files: list[Path], clip: Clip, size: int, workers: int, pin: bool
) -> Iterable[list[Tensor]]:
    pytorchvideo_hub()
    from pytorchvideo.data import LabeledVideoDataset, make_clip_sampler

    dataset = LabeledVideoDataset(
        [(str(file), {"label": 0}) for file in files],
        make_clip_sampler("random", clip.seconds),
        transform=partial(_pytorchvideo_transform, clip),
        decode_audio=False,
    )
    return DataLoader(dataset, size, num_workers=workers, pin_memory=pin)


def _and_forget(read: Callable[..., object], *arguments: object) -> object:
    forget_sources()
    return read(*arguments)


def _processor_seconds(loader: Callable[[int, bool], Iterable[object]]) -> float:
    """Of one worker and of the process that receives its batches."""
    batches, before = loader(1, False), os.times()
    deque(batches, maxlen=0)
    return sum(os.times()[:4]) - sum(before[:4])


def _pytorchvideo_transform(clip: Clip, sample: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The steps of pytorchvideo's Kinetics recipe; its own `transforms` no longer import."""
    video = sample["video"]
    video = video[:, torch.linspace(0, video.shape[1] - 1, clip.frames).long()]
    video = (video / 255 - 0.45) / 0.225
    side = random.randint(clip.scaled_side, round(clip.scaled_side * clip.jitter))
    video = F.interpolate(video, scale_factor=side / min(video.shape[2:]), mode="bilinear")
    top, left = (random.randint(0, side - clip.crop) for side in video.shape[2:])
    return video[:, :, top : top + clip.crop, left : left + clip.crop], sample["label"]


def _mmaction2_batches(
    files: list[Path], clip: Clip, size: int, workers: int, pin: bool
) -> Iterable[Tensor]:
    """Its recipe's steps on its own libraries: decode with decord, scale, crop, and scale again."""
    import cv2
    import decord
    import mmcv

    def read(file: Path) -> Tensor:
        cv2.setNumThreads(0)
        reader = decord.VideoReader(str(file), num_threads=1)
        first = random.randint(0, max(len(reader) - clip.frames * clip.stride, 0))
        numbers = (first + clip.stride * np.arange(clip.frames)) % len(reader)
        frames = reader.get_batch(numbers).asnumpy()
        frames = [mmcv.imrescale(frame, (np.inf, clip.scaled_side)) for frame in frames]
        side = round(clip.scaled_side / random.uniform(1, clip.jitter) * 7 / 8)
        top, left = (random.randint(0, length - side) for length in frames[0].shape[:2])
        crops = [frame[top : top + side, left : left + side] for frame in frames]
        pixels = np.stack([mmcv.imresize(crop, (clip.crop, clip.crop)) for crop in crops])
        return torch.from_numpy(pixels).permute(3, 0, 1, 2)

    def collate(paths: list[Path]) -> Tensor:
        return torch.stack([read(path) for path in paths])

    return DataLoader(files, size, collate_fn=collate, num_workers=workers, pin_memory=pin)
