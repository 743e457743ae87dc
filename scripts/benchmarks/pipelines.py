"""Whole jobs, from files: a video's test score, and an epoch of training."""

from copy import deepcopy
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from nlvideo.clips import Clip, Views
from nlvideo.data.loader import load
from nlvideo.data.records import Video
from nlvideo.data.sampling import crop_slices, part_of
from nlvideo.data.views import plan_views
from nlvideo.devices.world import World
from nlvideo.models.classifier import Classifier
from nlvideo.scoring.scorer import Scorer
from nlvideo.video.read import Request, open_source
from scripts.benchmarks import feeding, readers, twins
from scripts.benchmarks.loading import prepared
from scripts.benchmarks.networks import learner_of, peer_step
from scripts.benchmarks.timing import OURS, Setting, race, require_same, show

_PEERS_VIEWS = Views(crops=3)


def compare(files: list[Path], scratch: Path, setting: Setting, steps: int, videos: int) -> None:
    ours, theirs = twins.networks("i3d_r50", setting.side)
    theirs.to(setting.device, memory_format=torch.channels_last_3d)
    _scores(ours.to(setting.device), theirs.eval(), list(islice(cycle(files), videos)), setting)
    count, clip, device = steps * setting.clips, ours.spec.clip, setting.device
    copies = list(islice(cycle(prepared(files, scratch)), count))
    originals = list(islice(cycle(files), count))
    learner, step = learner_of(deepcopy(ours), setting), peer_step(theirs, setting)
    how = setting.clips, learner.world.workers(None), device.type == "cuda"

    def our_epoch() -> None:
        for batch in feeding.our_batches(copies, clip, *how):
            learner.step([batch], 0, 1)

    def their_epoch() -> None:
        for clips, labels in feeding.pytorchvideo_batches(originals, clip, *how):
            clips = clips.to(device, non_blocking=True, memory_format=torch.channels_last_3d)
            step(clips, labels.to(device, non_blocking=True))

    times = race({OURS: our_epoch, "pytorchvideo": their_epoch}, 2)
    show(f"an epoch of {count} clips, ours prepared", times)


def _scores(ours: Classifier, theirs: nn.Module, files: list[Path], setting: Setting) -> None:
    world, results = World(device=setting.device), {}
    videos = [Video(str(file)) for file in files]
    name, decoder = next(iter(readers.installed().items()))

    def our_test(views: Views) -> None:
        scorer = Scorer(ours, views, world, setting.precision)
        scored = scorer.each(lambda video: open_source(Path(video.name)), videos)
        results[views.crops] = torch.tensor(np.stack([each.probabilities for _, each in scored]))

    @torch.inference_mode()
    def their_test() -> None:
        read = partial(_their_views, decoder, ours.spec.clip)
        workers, scores = min(world.workers(None), len(files) - 1), []
        for views in load(read, files, workers=workers, pin=setting.device.type == "cuda"):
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


def _their_views(decoder: readers.Decoder, clip: Clip, path: Path) -> Tensor:
    source = open_source(path)
    plan = plan_views(source.timeline, part_of(source, Video(path.name)), clip, _PEERS_VIEWS)
    frames = readers.read(decoder, path, Request(plan.numbers.tolist(), plan.window))
    clips = frames[torch.from_numpy(plan.clips)]
    crops = crop_slices(plan.window.height, plan.window.width, _PEERS_VIEWS)
    return torch.cat([clips[:, :, height, width] for height, width in crops])
