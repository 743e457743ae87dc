"""Checks of what differs on a GPU. Each takes the setting and a scratch folder of its own."""

import signal
from copy import deepcopy
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

import nlvideo
from nlvideo import api
from nlvideo.config.overrides import from_keys
from nlvideo.data.records import Video
from nlvideo.data.synthetic import write_demo_videos
from nlvideo.devices.world import World, join
from nlvideo.errors import Stopped
from nlvideo.events import Event, Metrics, Notice, listening
from nlvideo.nn.pairwise.base import FUNCTIONS
from nlvideo.scoring.scorer import Scorer
from nlvideo.training.job import train
from nlvideo.video.read import open_source
from scripts.benchmarks import networks
from scripts.benchmarks.timing import Setting

_TOLERANCES = {torch.bfloat16: 0.03, torch.float16: 0.005}  # shares of the float64 result's norm


def blocks(setting: Setting, scratch: Path) -> None:
    """Each function's residual and gradient against float64, and no overflow on large inputs."""
    gpu, faults = setting.device.type == "cuda", []
    shapes = [(2, 512, 4, 28, 28), (2, 1024, 4, 14, 14)] if gpu else [(2, 16, 2, 8, 8)]
    for f, dtype, shape in product(FUNCTIONS, _TOLERANCES, shapes):
        block = nlvideo.NonLocalBlock(shape[1], f).to(setting.device).eval()
        torch.nn.init.ones_(block.norm.weight)
        x = (torch.randn(shape, device=setting.device) * 0.25).to(dtype).float()
        probe = torch.randn_like(x)
        exact = _residual_and_gradient(deepcopy(block).double(), x.double(), probe, dtype)
        found = _residual_and_gradient(block, x, probe, dtype)
        for name, low, high in zip(("output", "gradient"), found, exact, strict=True):
            if not (error := float((low - high).norm() / high.norm())) < _TOLERANCES[dtype]:
                faults.append(f"the {name} of {f} in {dtype} on {shape} is off by {error:.1%}")
        if not _residual_and_gradient(block.train(), 400 * x, probe, dtype)[0].isfinite().all():
            faults.append(f"{f} overflows in {dtype} on {shape}")
    _require(not faults, "; ".join(faults))


@torch.inference_mode()
def many_groups(setting: Setting, scratch: Path) -> None:
    """With attention in time alone, each pixel is a group. Some kernels stop at 65,535 of them."""
    block = nlvideo.NonLocalBlock(256, extent="time").to(setting.device).eval()
    torch.nn.init.ones_(block.norm.weight)
    x = torch.randn(16, 256, 8, 64, 85, device=setting.device) * 0.25
    for dtype in _TOLERANCES:
        with torch.autocast(setting.device.type, dtype):
            torch.testing.assert_close(block(x)[-1:], block(x[-1:]), rtol=0.05, atol=0.05)


def no_waiting(setting: Setting, scratch: Path) -> None:
    """A step in bf16 never makes Python wait for the GPU."""
    learner = networks.learner_of(nlvideo.create_model("i3d_r18", 400, "one"), setting)
    batch = networks.random_batch(setting)
    learner.step([batch], 0, 2)
    torch.cuda.set_sync_debug_mode("error" if setting.precision == "bf16" else "default")
    learner.step([batch], 1, 2)


def learning(setting: Setting, scratch: Path, keys: dict[str, Any]) -> None:
    """The demo's network learns its task, and the device then scores as the CPU does."""
    run = nlvideo.train(_demo(setting, scratch) | keys, on_event=_show_notices)
    _require_learnt(setting, run.results)
    video = next((scratch / "data/test/same").iterdir())
    (found,) = nlvideo.predict(run.folder, video, precision="fp32")
    model = nlvideo.load_model(run.folder)
    on_cpu = Scorer(model, model.spec.views, World(), "fp32")
    ((_, expected),) = on_cpu.each(lambda _: open_source(video), [Video(video.name)])
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=0.01)


def ranks_and_resuming(setting: Setting, scratch: Path) -> None:
    """A group of one rank, with DDP and recomputed activations, is stopped and then resumed."""
    world = join(0, 1, 0, (scratch / "store").as_uri())
    keys = {"train.checkpointing": True, "train.ema": 0.9, "train.micro_batch": 8}
    plan = api.plan_job("train", from_keys(_demo(setting, scratch) | keys | {"run.log_steps": 1}))

    def stop_early(event: Event) -> None:
        if isinstance(event, Metrics):
            signal.raise_signal(signal.SIGTERM)

    try:
        with listening(stop_early):
            train(plan, world)
    except Stopped:
        _require_learnt(setting, train(plan, world))
    else:
        _require(False, "the run did not stop")
    torch.distributed.destroy_process_group()


def store(setting: Setting, scratch: Path) -> None:
    """A frozen transformer gives the same scores from an empty store and from a full one."""
    from transformers import XCLIPVisionConfig, XCLIPVisionModel

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = XCLIPVisionConfig(**sizes, num_hidden_layers=2, image_size=32, patch_size=8)
    XCLIPVisionModel(config).save_pretrained(scratch / "tiny")
    (scratch / "tiny/config.json").write_text(
        config.to_json_string(use_diff=False).replace("xclip_vision_model", "xclip")
    )
    data = {key: value for key, value in _demo(setting, scratch).items() if "." in key}
    keys = data | {"experiment": "transfer", "model": f"hf/{scratch / 'tiny'}", "train.steps": 30}
    for name in "empty", "full":
        nlvideo.train(keys | {"run.dir": scratch / name})
    empty, full = (np.load(scratch / f"{n}/scores.npz")["probabilities"] for n in ("empty", "full"))
    np.testing.assert_allclose(empty, full, atol=1e-3)


def _demo(setting: Setting, scratch: Path) -> dict[str, Any]:
    write_demo_videos(scratch / "data")
    keys = {"experiment": "demo", "data.root": scratch / "data", "run.dir": scratch / "run"}
    if setting.device.type == "cuda":
        return keys | {"run.devices": 1, "run.workers": 2}
    return keys | {"train.steps": 3, "test.clips": 1}


def _require_learnt(setting: Setting, results: dict[str, Any]) -> None:
    print(f"top-1 {results['top1']:.1f}%")
    _require(setting.device.type != "cuda" or results["top1"] >= 90, "the network did not learn")


def _residual_and_gradient(
    block: torch.nn.Module, x: torch.Tensor, probe: torch.Tensor, dtype: torch.dtype
) -> list[torch.Tensor]:
    x = x.clone().requires_grad_()
    with torch.autocast(x.device.type, dtype, enabled=x.dtype != torch.float64):
        residual = block(x) - x
    return [residual.detach(), *torch.autograd.grad(residual, x, probe.to(x.dtype))]


def _show_notices(event: Event) -> None:
    if isinstance(event, Notice) and "compil" in event.text.lower():
        print(event.text)


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)
