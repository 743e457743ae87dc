#!/usr/bin/env python
"""Check nlvideo on a GPU, and time it beside its peers. It downloads nothing."""

import argparse
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))  # so that it runs from a checkout that is not installed

import av
import numpy as np
import torch

from nlvideo import NonLocalBlock, create_model
from nlvideo.data.synthetic import write_demo_videos
from nlvideo.data.training import Batch
from nlvideo.engine.world import join
from nlvideo.events import finish
from nlvideo.files import read_json
from nlvideo.nn.pairwise import Pairwise
from scripts.benchmarks import blocks, networks, pipelines
from scripts.benchmarks.timing import Setting

Check = tuple[str, Callable[[], None]]
_TOLERANCES = {torch.bfloat16: 0.03, torch.float16: 0.005}  # shares of the float64 result's norm
_MINUTES = 8


def require(condition: bool, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)


def check_block(f: Pairwise, dtype: torch.dtype, shape: tuple[int, ...], setting: Setting) -> None:
    """The residual and the input's gradient against float64, and no overflow on large inputs."""
    block, device = NonLocalBlock(shape[1], f).to(setting.device).eval(), setting.device
    torch.nn.init.ones_(block.norm.weight)
    x = (torch.randn(shape, device=device) * 0.25).to(dtype).float()
    probe = torch.randn_like(x)

    def run(block: NonLocalBlock, x: torch.Tensor) -> list[torch.Tensor]:
        x = x.clone().requires_grad_()
        with torch.autocast(device.type, dtype, enabled=x.dtype != torch.float64):
            residual = block(x) - x
        return [residual.detach(), *torch.autograd.grad(residual, x, probe.to(x.dtype))]

    exact = run(deepcopy(block).double(), x.double())
    for name, low, high in zip(("output", "gradient"), run(block, x), exact, strict=True):
        error = float((low - high).norm() / high.norm())
        require(error < _TOLERANCES[dtype], f"the {name} is off by {error:.1%}")
    require(bool(run(block.train(), 100 * torch.randn_like(x))[0].isfinite().all()), "it overflows")


@torch.inference_mode()
def check_many_groups(setting: Setting) -> None:
    """Each pixel is a group, and some kernels stop at 65,535 of them."""
    block = NonLocalBlock(256, extent="time").to(setting.device).eval()
    torch.nn.init.ones_(block.norm.weight)
    x = torch.randn(16, 256, 8, 64, 85, device=setting.device) * 0.25
    with setting.autocast():
        torch.testing.assert_close(block(x)[-1:], block(x[-1:]), rtol=0.05, atol=0.05)


def check_no_waiting(setting: Setting) -> None:
    learner = networks.learner_of(create_model("i3d_r18", 2, "one"), setting)
    frames, targets = torch.zeros(2, 8, 64, 64, 3, dtype=torch.uint8), torch.eye(2)
    batch = Batch(frames.pin_memory(), targets.pin_memory(), {})
    learner.step([batch], 0, 2)
    torch.cuda.set_sync_debug_mode("error")
    try:
        learner.step([batch], 1, 2)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def check_training(scratch: Path, recipes: list[list[str]], top1: float) -> None:
    """The demo's training through the command line, all recipes at once: each is tiny."""
    finish(write_demo_videos(scratch / "data"))
    command = [sys.executable, "-m", "nlvideo", "train", "experiment=demo", "run.devices=1"]
    folders = [scratch / f"run{number}" for number in range(len(recipes))]
    processes = [
        subprocess.Popen(
            [*command, f"data.root={scratch / 'data'}", f"run.dir={folder}", *keys],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for keys, folder in zip(recipes, folders, strict=True)
    ]
    faults = []
    for keys, folder, process in zip(recipes, folders, processes, strict=True):
        output, _ = process.communicate()
        score = -1 if process.returncode else read_json(folder / "results.json")["top1"]
        print(f"  {' '.join(keys)}: top-1 {score:.1f}%")
        if score < top1:
            faults.append(f"{' '.join(keys)}:\n{output[-2000:]}")
    require(not faults, "\n".join(faults))


def time_pipelines(scratch: Path, setting: Setting, steps: int, videos: int) -> None:
    """On ten seconds of a drifting texture, encoded as the usual 256p copies are."""
    texture = np.random.default_rng(0).integers(256, size=(80, 90, 3), dtype=np.uint8)
    texture = av.VideoFrame.from_ndarray(texture).reformat(720, 640).to_ndarray()
    with av.open(str(path := scratch / "drift.mp4"), "w") as container:
        stream = container.add_stream("libx264", 30, width=340, height=256)
        for step in range(300):
            picture = np.ascontiguousarray(texture[step : step + 256, step : step + 340])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    pipelines.compare([path], scratch, setting, steps, videos)


def checks(setting: Setting, scratch: Path) -> Iterator[Check]:
    """The most telling first. On a CPU they are shrunk, to show that they run."""
    gpu = setting.device.type == "cuda"
    shapes = [(2, 512, 4, 28, 28), (2, 1024, 4, 14, 14)] if gpu else [(2, 16, 2, 8, 8)]
    for f, dtype, shape in product(get_args(Pairwise), _TOLERANCES, shapes):
        yield f"{f} in {dtype} on {shape}", partial(check_block, f, dtype, shape, setting)
    if not gpu:
        recipes = [["train.precision=bf16", "train.steps=2", "test.clips=1"]]
        yield "the demo's training", partial(check_training, scratch, recipes, 0)
        yield "network speed", partial(networks.compare, "i3d_r50", setting, compiled=False)
        yield "block speed", partial(blocks.compare, setting)
        yield "pipeline speed", partial(time_pipelines, scratch, setting, 1, 1)
        return
    yield "time-only attention on a test's large maps", partial(check_many_groups, setting)
    precisions = ["fp16", "fp32"]
    if torch.cuda.is_bf16_supported(including_emulation=False):
        precisions.append("bf16")
        yield "a step does not wait for the GPU", partial(check_no_waiting, setting)
    recipes = [
        [f"train.precision={precision}", f"train.compile={compile}", "run.workers=2"]
        for precision, compile in product(precisions, ("false", "true"))
    ]
    yield "the demo's training", partial(check_training, scratch, recipes, 90)
    yield "network speed", partial(networks.compare, "i3d_r50", setting, compiled=False)
    yield "block speed", partial(blocks.compare, setting)
    yield "pipeline speed", partial(time_pipelines, scratch, setting, 48, 32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="run small versions, with no GPU")
    if parser.parse_args().cpu:
        setting = Setting(device=torch.device("cpu"), clips=2, rounds=1, side=32)
    elif torch.cuda.is_available():
        setting = Setting(device=join().device, clips=8, rounds=10)
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    else:
        sys.exit("PyTorch sees no GPU. Check the driver with nvidia-smi, or add --cpu.")
    started, failed = time.monotonic(), []
    with TemporaryDirectory() as scratch:
        for title, check in checks(setting, Path(scratch)):
            torch.manual_seed(0)
            try:
                require(time.monotonic() - started < 60 * (_MINUTES - 2), "no time was left for it")
                check()
            except (Exception, SystemExit):  # time on a GPU is scarce, so the others still run
                traceback.print_exc()
                failed.append(title)
            print("FAILED" if title in failed else "ok", title, flush=True)
    sys.exit(f"Failed: {'; '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
