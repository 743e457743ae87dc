"""A training step, and a forward pass for testing: ResNet-50 with five blocks, on 8 frames."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from functools import cache, partial
from multiprocessing import get_context
from typing import Literal, get_args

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
from scripts.benchmarks.timing import OURS, Setting, peak_bytes, race, require_same, seconds, show

Work = Literal["training step", "forward"]
_LR = 1e-5  # small, so that many steps on noise stay finite


def compare(name: str, setting: Setting, *, compiled: bool) -> None:
    ours, theirs, clips = _networks(name, setting)
    with torch.no_grad():
        require_same(name, folded(ours)(clips), theirs(clips), 1e-2)
    for work in get_args(Work):
        peers = {f"pytorchvideo, {layout}": layout for layout in twins.LAYOUTS}
        eager = {
            OURS: _ours(name, work, setting),
            f"{OURS}, plain 3D convolutions": _ours(name, work, setting, lowered=False),
            **{title: _theirs(name, work, setting, layout) for title, layout in peers.items()},
        }
        times = race(eager, setting.rounds, warm_up=2)
        show(f"{name} {work}, eager", times)
        best = min(peers, key=times.__getitem__)
        memory = {title: peak_bytes(eager[title], setting.device) for title in (OURS, best)}
        show(f"{name} {work}, peak memory", memory, "MiB")
        # In this process the peer shares our tuning of the allocator and of cuDNN.
        with ProcessPoolExecutor(1, get_context("spawn")) as untuned:
            peer = partial(_run_apart, untuned, name, work, setting)
            times = race({OURS: eager[OURS], "pytorchvideo": peer}, setting.rounds, warm_up=2)
        show(f"{name} {work}, default against default", times)
        if compiled:
            contenders = {
                OURS: _ours(name, work, setting, compile=True),
                f"{OURS}, eager": eager[OURS],
                best: _theirs(name, work, setting, peers[best], compile=True),
            }
            show(f"{name} {work}, compiled", race(contenders, setting.rounds, warm_up=2))
            torch.compiler.reset()
    _theirs.cache_clear()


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


@cache
def _networks(name: str, setting: Setting) -> tuple[Classifier, nn.Module, Tensor]:
    ours, theirs = (model.to(setting.device).eval() for model in twins.networks(name, setting.side))
    return ours, theirs, ours.normalise(_batch(setting).frames.to(setting.device))


def _batch(setting: Setting) -> Batch:
    frames = torch.randint(256, (setting.clips, 8, setting.side, setting.side, 3)).byte()
    targets = F.one_hot(torch.arange(setting.clips), 400).float()
    pin = setting.device.type == "cuda"
    return Batch(*(part.pin_memory() if pin else part for part in (frames, targets)), {})


def _ours(
    name: str, work: Work, setting: Setting, *, lowered: bool = True, compile: bool = False
) -> Callable[[], object]:
    model, _, clips = _networks(name, setting)
    model = deepcopy(model)
    for module in model.modules():
        if isinstance(module, Conv):
            module.lowered = lowered
    if work == "forward":
        return _forward(folded(model), clips, setting, compile)
    return partial(learner_of(model, setting, compile=compile).step, [_batch(setting)], 0, 1)


@cache
def _theirs(
    name: str, work: Work, setting: Setting, layout: str, *, compile: bool = False
) -> Callable[[], object]:
    _, model, clips = _networks(name, setting)
    model = deepcopy(model).to(memory_format=twins.LAYOUTS[layout])
    clips = clips.contiguous(memory_format=twins.LAYOUTS[layout])
    if work == "forward":
        return _forward(model, clips, setting, compile)
    labels = torch.arange(setting.clips, device=setting.device)
    return partial(peer_step(model, setting, compile=compile), clips, labels)


def _run_apart(process: ProcessPoolExecutor, name: str, work: Work, setting: Setting) -> None:
    process.submit(_run_default, name, work, setting).result()


def _run_default(name: str, work: Work, setting: Setting) -> None:
    seconds(_theirs(name, work, setting, "contiguous"))  # which waits for the GPU


def _forward(
    model: nn.Module, clips: Tensor, setting: Setting, compile: bool
) -> Callable[[], object]:
    forward = torch.compile(model, disable=not compile)

    def run() -> Tensor:
        with torch.inference_mode(), setting.autocast():
            return forward(clips)

    return run
