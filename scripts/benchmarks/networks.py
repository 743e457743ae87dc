"""A training step, and a forward pass for testing: ResNet-50 with five blocks, on 8 frames."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlvideo.data.training import Batch
from nlvideo.engine.optim import Training
from nlvideo.engine.step import Learner
from nlvideo.engine.world import World
from nlvideo.models.classifier import Classifier
from nlvideo.models.norms import folded
from nlvideo.nn.layers import Conv
from scripts.benchmarks import twins
from scripts.benchmarks.timing import OURS, Setting, peak_bytes, race, require_same, show

_LR = 1e-5  # small, so that many steps on noise stay finite


def compare(name: str, setting: Setting, *, compiled: bool) -> None:
    ours, theirs = (model.to(setting.device).eval() for model in twins.networks(name, setting.side))
    frames = torch.randint(256, (setting.clips, 8, setting.side, setting.side, 3)).byte()
    labels = torch.randint(400, (setting.clips,), device=setting.device)
    clips = ours.normalise(frames.to(setting.device))
    with torch.no_grad():
        require_same(name, folded(ours)(clips), theirs(clips), 1e-2)
    batch = Batch(frames, F.one_hot(labels, 400).float().cpu(), {})
    if setting.device.type == "cuda":
        batch = Batch(batch.frames.pin_memory(), batch.targets.pin_memory(), {})

    def our_step(model: Classifier, compile: bool) -> Callable[[], object]:
        return partial(learner_of(model, setting, compile=compile).step, [batch], 0, 1)

    def their_step(layout: torch.memory_format, compile: bool) -> Callable[[], object]:
        step = peer_step(deepcopy(theirs).to(memory_format=layout), setting, compile=compile)
        return partial(step, clips.contiguous(memory_format=layout), labels)

    def our_forward(model: Classifier, compile: bool) -> Callable[[], object]:
        return _forward(folded(model), clips, setting, compile)

    def their_forward(layout: torch.memory_format, compile: bool) -> Callable[[], object]:
        peer = deepcopy(theirs).to(memory_format=layout)
        return _forward(peer, clips.contiguous(memory_format=layout), setting, compile)

    peers = {f"pytorchvideo, {title}": layout for title, layout in twins.LAYOUTS.items()}
    for work, mine, peer in (
        ("training step", our_step, their_step),
        ("forward", our_forward, their_forward),
    ):
        eager = {
            OURS: mine(deepcopy(ours), False),
            f"{OURS}, plain 3D convolutions": mine(_unlowered(ours), False),
            **{title: peer(layout, False) for title, layout in peers.items()},
        }
        times = race(eager, setting.rounds, warm_up=2)
        show(f"{name} {work}, eager", times)
        best = min(peers, key=times.__getitem__)
        memory = {title: peak_bytes(eager[title], setting.device) for title in (OURS, best)}
        show(f"{name} {work}, peak memory", memory, "MiB")
        if compiled:
            contenders = {
                OURS: mine(deepcopy(ours), True),
                f"{OURS}, eager": eager[OURS],
                best: peer(peers[best], True),
            }
            show(f"{name} {work}, compiled", race(contenders, setting.rounds, warm_up=2))
            torch.compiler.reset()


def learner_of(model: Classifier, setting: Setting, *, compile: bool = False) -> Learner:
    config = Training(
        optimizer="sgd",
        lr=_LR,
        batch_size=setting.clips,
        micro_batch=setting.clips,
        precision=setting.precision,
        compile=compile,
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


def _forward(
    model: nn.Module, clips: Tensor, setting: Setting, compile: bool
) -> Callable[[], object]:
    forward = torch.compile(model, disable=not compile)

    def run() -> Tensor:
        with torch.inference_mode(), setting.autocast():
            return forward(clips)

    return run


def _unlowered(model: Classifier) -> Classifier:
    model = deepcopy(model)
    for module in model.modules():
        if isinstance(module, Conv):
            module.lowered = False
    return model
