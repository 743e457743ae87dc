#!/usr/bin/env python
"""Check nlvideo on a GPU, and then race its open choices and its peers. It downloads nothing.

Each part runs in a process of its own, under a time limit, so that none can take the rest with it.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))  # so that it runs from a checkout that is not installed

import av
import numpy as np
import torch

from nlvideo.data.workers import usable_cores
from nlvideo.devices.precision import has_native_bf16
from nlvideo.devices.tuning import tuned
from scripts.benchmarks import blocks, choices, networks, pipelines
from scripts.benchmarks.timing import Setting
from scripts.checks import on_device

Part = Callable[[Setting, Path], None]


def race_pipelines(setting: Setting, scratch: Path) -> None:
    """On ten seconds of a drifting texture, encoded as the usual 256p copies are."""
    texture = np.random.default_rng(0).integers(256, size=(80, 90, 3), dtype=np.uint8)
    texture = av.VideoFrame.from_ndarray(texture).reformat(720, 640).to_ndarray()
    with av.open(str(path := scratch / "drift.mp4"), "w") as container:
        stream = container.add_stream("libx264", 30, width=340, height=256)
        for step in range(300):
            picture = np.ascontiguousarray(texture[step : step + 256, step : step + 340])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    steps, videos = (48, 32) if setting.device.type == "cuda" else (1, 1)
    pipelines.compare([path], scratch, setting, steps, videos)


CHECKS: dict[str, Part] = {
    "blocks": on_device.blocks,
    "many-groups": on_device.many_groups,
    "no-waiting": on_device.no_waiting,
    "learning": partial(on_device.learning, keys={}),
    "learning-fp16": partial(on_device.learning, keys={"train.precision": "fp16"}),
    "learning-compiled": partial(on_device.learning, keys={"train.compile": "auto"}),
    "ranks-and-resuming": on_device.ranks_and_resuming,
    "store": on_device.store,
}
RACES: dict[str, Part] = {
    "race-layers": lambda setting, _: choices.compare_layers(setting),
    "race-networks": lambda setting, _: networks.compare("i3d_r50", setting),
    "race-blocks": lambda setting, _: blocks.compare(setting),
    "race-pipelines": race_pipelines,
    "race-compiled": lambda setting, _: choices.compare_compiled(setting),
    "race-graphs": lambda setting, _: choices.compare_graphs(setting),
}
PARTS = CHECKS | RACES
NOT_ON_A_CPU = "many-groups no-waiting learning-fp16 learning-compiled race-compiled race-graphs"


def run_here(name: str, setting: Setting) -> None:
    with TemporaryDirectory() as scratch, tuned(setting.device, steady_shapes=name in RACES):
        os.environ["NLVIDEO_CACHE"] = scratch
        torch.manual_seed(0)
        PARTS[name](setting, Path(scratch))


def run_apart(name: str, arguments: argparse.Namespace) -> bool:
    command = [sys.executable, "-u", __file__, "--here", name, *["--cpu"] * arguments.cpu]
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            output, _ = process.communicate(timeout=arguments.limit)
        except subprocess.TimeoutExpired as late:
            process.kill()
            output = (late.output or b"") + b"It ran out of time; see --limit.\n"
    verdict = "FAILED" if process.returncode else "ok"
    print(f"{output.decode()}{verdict} {name} ({time.monotonic() - started:.0f} s)", flush=True)
    return not process.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, help="run these parts alone")
    parser.add_argument("--limit", type=float, default=180, help="seconds for each part")
    parser.add_argument("--cpu", action="store_true", help="run small versions, with no GPU")
    parser.add_argument("--here", choices=PARTS, help="run one part in this process")
    arguments = parser.parse_args()
    if arguments.cpu:
        setting = Setting(device=torch.device("cpu"), clips=2, rounds=1, side=32)
    elif torch.cuda.is_available():
        device = torch.device("cuda", 0)
        precision = "bf16" if has_native_bf16(device) else "fp16"
        setting = Setting(device=device, clips=8, rounds=10, precision=precision)
    else:
        sys.exit("PyTorch sees no GPU. Check the driver with nvidia-smi, or add --cpu.")
    if arguments.here:
        run_here(arguments.here, setting)
        return
    print(setting.describe(), flush=True)
    names = arguments.only or [
        n for n in PARTS if not (arguments.cpu and n in NOT_ON_A_CPU.split())
    ]
    checks, races = ([name for name in names if name in kind] for kind in (CHECKS, RACES))
    with ThreadPoolExecutor(max(usable_cores() // 2, 1)) as pool:  # the checks time nothing
        passed = list(pool.map(lambda name: run_apart(name, arguments), checks))
    passed += [run_apart(name, arguments) for name in races]
    failed = [name for name, ok in zip(checks + races, passed, strict=True) if not ok]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
