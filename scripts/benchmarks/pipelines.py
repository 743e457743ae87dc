"""Whole jobs, from files: a video's test score, and an epoch of training."""

import random
from copy import deepcopy
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from nlvideo.clips import Clip, Views
from nlvideo.data.loader import load
from nlvideo.data.records import Dataset, Video, VideoList
from nlvideo.data.sampling import clip_frames, crop_slices, even_places, viewed_window
from nlvideo.data.training import Order, TrainingClips
from nlvideo.engine.evaluate import Scorer
from nlvideo.engine.world import World
from nlvideo.models.classifier import Classifier
from nlvideo.video.encode import write_fast_copy
from nlvideo.video.read import Request, index_of
from scripts.benchmarks import readers, twins
from scripts.benchmarks.networks import learner_of, peer_step
from scripts.benchmarks.timing import OURS, Setting, race, require_same, show

_PEERS_VIEWS = Views(crops=3)


def compare(files: list[Path], scratch: Path, setting: Setting, steps: int, videos: int) -> None:
    ours, theirs = twins.networks("i3d_r50", setting.side)
    theirs.to(setting.device, memory_format=torch.channels_last_3d)
    _scores(ours.to(setting.device), theirs.eval(), list(islice(cycle(files), videos)), setting)
    copies = [scratch / f"{number}.mp4" for number in range(len(files))]
    for file, copy in zip(files, copies, strict=True):
        write_fast_copy(file, copy, 256)
    count = steps * setting.clips
    contenders = {
        OURS: _our_epoch(deepcopy(ours), list(islice(cycle(copies), count)), setting),
        "pytorchvideo": _their_epoch(theirs, list(islice(cycle(files), count)), setting),
    }
    show(f"an epoch of {count} clips, ours prepared", race(contenders, 2))


def _scores(ours: Classifier, theirs: nn.Module, files: list[Path], setting: Setting) -> None:
    world, clip, results = World(device=setting.device), ours.spec.clip, {}
    videos = [Video(str(file)) for file in files]
    name, decoder = next(iter(readers.installed().items()))

    def our_test(views: Views) -> None:
        scored = Scorer(ours, views, world, setting.precision, None).each(Path(), videos)
        results[views.crops] = torch.tensor(np.stack([each.probabilities for _, each in scored]))

    @torch.inference_mode()
    def their_test() -> None:
        reader = _PeerViews(decoder, files, clip)
        workers, scores = min(world.workers(None), len(files) - 1), []
        for views in load(reader, range(len(files)), workers=workers, pin=False):
            chunks = views.to(setting.device).split(1 if setting.device.type == "cpu" else 30)
            with setting.autocast():
                logits = torch.cat([theirs(ours.normalise(chunk)) for chunk in chunks])
            scores.append(logits.float().softmax(1).mean(0))
        results["peer"] = torch.stack(scores).cpu()

    peer = f"{name} and pytorchvideo, 10x3"
    contenders = {
        OURS: partial(our_test, Views()),
        f"{OURS}, 10x3": partial(our_test, _PEERS_VIEWS),
        peer: their_test,
    }
    times = race(contenders, 2, warm_up=setting.device.type == "cuda")
    require_same("the test's scores", results[3], results["peer"], 0.1)
    each = {title: time / len(files) for title, time in times.items()}
    show("a video's score, our 10 whole frames", {OURS: each[OURS], peer: each[peer]})
    show("a video's score, 10x3 on both sides", {OURS: each[f"{OURS}, 10x3"], peer: each[peer]})


class _PeerViews:
    def __init__(self, decoder: readers.Decoder, files: list[Path], clip: Clip) -> None:
        self._decoder, self._files, self._clip = decoder, files, clip

    def __getitem__(self, number: int) -> Tensor:
        path, clip = self._files[number], self._clip
        index = index_of(path)
        numbers = clip_frames(index, (0, len(index) - 1), clip, even_places(clip, 10))
        wanted, rows = np.unique(numbers, return_inverse=True)
        window = viewed_window(index.display, clip, _PEERS_VIEWS)
        frames = readers.read(self._decoder, path, Request(wanted.tolist(), window))
        clips = frames[torch.from_numpy(rows.reshape(numbers.shape))]
        crops = crop_slices(window.height, window.width, _PEERS_VIEWS)
        return torch.cat([clips[:, :, height, width] for height, width in crops])


def _our_epoch(model: Classifier, files: list[Path], setting: Setting) -> partial[None]:
    videos = VideoList(Video(str(file), ("0",)) for file in files)
    dataset = Dataset(root=Path(), classes=model.spec.classes, splits={"train": videos})
    clips = TrainingClips(dataset, model.spec.clip, seed=0, flip=False)
    order, learner = (
        Order(videos=videos, seed=0, batch_size=setting.clips),
        learner_of(model, setting),
    )

    def epoch(steps: int) -> None:
        draws, workers = (
            order.batches(range(steps), [range(setting.clips)]),
            learner.world.workers(None),
        )
        for batch in load(clips, draws, workers=workers, pin=setting.device.type == "cuda"):
            learner.step([batch], 0, 1)

    return partial(epoch, order.steps_per_epoch)


def _their_epoch(model: nn.Module, files: list[Path], setting: Setting) -> partial[None]:
    from pytorchvideo.data import LabeledVideoDataset, make_clip_sampler

    dataset = LabeledVideoDataset(
        [(str(file), {"label": 0}) for file in files],
        make_clip_sampler("random", 64 / 30),
        transform=partial(_their_transform, Clip(crop=setting.side)),
        decode_audio=False,
    )
    device, step = setting.device, peer_step(model, setting)

    def epoch(workers: int) -> None:
        pin = device.type == "cuda"
        for clips, labels in DataLoader(
            dataset, setting.clips, num_workers=workers, pin_memory=pin
        ):
            clips = clips.to(device, non_blocking=True, memory_format=torch.channels_last_3d)
            step(clips, labels.to(device, non_blocking=True))

    return partial(epoch, World(device=device).workers(None))


def _their_transform(clip: Clip, sample: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The steps of pytorchvideo's Kinetics recipe; its own `transforms` no longer import."""
    video = sample["video"]
    video = video[:, torch.linspace(0, video.shape[1] - 1, clip.frames).long()]
    video = (video / 255 - 0.45) / 0.225
    factor = random.randint(clip.scale, round(clip.scale * clip.jitter)) / min(video.shape[2:])
    video = F.interpolate(video, scale_factor=factor, mode="bilinear")
    top, left = (random.randint(0, side - clip.crop) for side in video.shape[2:])
    return video[:, :, top : top + clip.crop, left : left + clip.crop], sample["label"]
