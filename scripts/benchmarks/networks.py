"""A training step, and a forward pass for testing: ResNet-50 with five blocks, on 8 frames."""

from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlvideo.data.training_clips import Batch, Sample
from nlvideo.devices.precision import DTYPES
from nlvideo.devices.world import World
from nlvideo.models.classifier import Classifier
from nlvideo.models.inference import for_inference
from nlvideo.training.config import Training
from nlvideo.training.learner import Learner
from scripts.benchmarks import twins
from scripts.benchmarks.timing import OURS, Setting, peak_bytes, race, require_same, show

Work = Literal["training step", "forward"]
_LR = 1e-5  # small, so that many steps on noise stay finite


def compare(name: str, setting: Setting, *, compiled: bool = False) -> None:
    our_model, their_model, clips = networks(name, setting)
    with torch.no_grad():
        require_same(name, for_inference(our_model)(clips), their_model(clips), 1e-2)
    for work in get_args(Work):
        peers = {f"pytorchvideo, {layout}": layout for layout in twins.LAYOUTS}
        eager = {title: theirs(name, work, setting, layout) for title, layout in peers.items()}
        eager = {OURS: ours(name, work, setting), **eager}
        times = race(eager, setting.rounds, warm_up=2)
        show(f"{name} {work}, eager", times)
        best = min(peers, key=times.__getitem__)
        memory = {title: peak_bytes(eager[title], setting.device) for title in (OURS, best)}
        show(f"{name} {work}, peak memory", memory, "MiB")
        if compiled:
            contenders = {
                OURS: ours(name, work, setting, compile=True),
                f"{OURS}, eager": eager[OURS],
                best: theirs(name, work, setting, peers[best], compile=True),
            }
            show(f"{name} {work}, compiled", race(contenders, setting.rounds, warm_up=2))
            torch.compiler.reset()


@cache
def networks(name: str, setting: Setting) -> tuple[Classifier, nn.Module, Tensor]:
    """Ours, theirs, and a batch of clips. They are copied before they train."""
    our_model, their_model = (
        m.to(setting.device).eval() for m in twins.networks(name, setting.side)
    )
    frames = torch.stack([sample.content for sample in random_batch(setting).samples])
    return our_model, their_model, our_model.normalise(frames.to(setting.device))


def ours(name: str, work: Work, setting: Setting, *, compile: bool = False) -> Callable[[], object]:
    model, _, clips = networks(name, setting)
    if work == "forward":
        folded = for_inference(model, setting.device, DTYPES[setting.precision])
        return _forward(folded, clips, setting, compile)
    learner = learner_of(deepcopy(model), setting)
    learner.network.mode = compile
    return partial(learner.step, [random_batch(setting)], 0, 1)


def theirs(
    name: str, work: Work, setting: Setting, layout: str, *, compile: bool = False
) -> Callable[[], object]:
    _, model, clips = networks(name, setting)
    model = deepcopy(model).to(memory_format=twins.LAYOUTS[layout])
    clips = clips.contiguous(memory_format=twins.LAYOUTS[layout])
    if work == "forward":
        return _forward(model, clips, setting, compile)
    labels = torch.arange(setting.clips, device=setting.device)
    return partial(peer_step(model, setting, compile=compile), clips, labels)


def learner_of(model: Classifier, setting: Setting) -> Learner:
    config = Training(
        optimizer="sgd",
        lr=_LR,
        batch_size=setting.clips,
        micro_batch=setting.clips,
        precision=setting.precision,
    )
    return Learner(model, config, World(device=setting.device))


def peer_step(
    model: nn.Module, setting: Setting, *, compile: bool = False
) -> Callable[[Tensor, Tensor], None]:
    optimizer = torch.optim.SGD(model.train().parameters(), _LR, 0.9, nesterov=True, fused=True)
    forward = torch.compile(model, disable=not compile)

    def step(clips: Tensor, labels: Tensor) -> None:
        with setting.autocast():
            loss = F.cross_entropy(forward(clips), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def random_batch(setting: Setting) -> Batch:
    frames = torch.randint(256, (setting.clips, 8, setting.side, setting.side, 3)).byte()
    targets = F.one_hot(torch.arange(setting.clips), 400).float()
    if setting.device.type == "cuda":
        frames, targets = frames.pin_memory(), targets.pin_memory()
    return Batch([Sample(clip, [number]) for number, clip in enumerate(frames)], targets)


def _forward(
    model: nn.Module, clips: Tensor, setting: Setting, compile: bool
) -> Callable[[], object]:
    forward = torch.compile(model, disable=not compile)

    def run() -> Tensor:
        with torch.inference_mode(), setting.autocast():
            return forward(clips)

    return run
