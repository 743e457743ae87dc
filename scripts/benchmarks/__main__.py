"""Each row gives the best peer's figure divided by ours, and then every contender's figure."""

import argparse
import platform
import random
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from nlvideo.data.parallel import usable_cores
from nlvideo.engine.predict import find_videos
from nlvideo.engine.world import join
from scripts.benchmarks import blocks, loading, networks, pipelines
from scripts.benchmarks.timing import Setting

_PARTS = ("loading", "blocks", "networks", "pipelines")


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.benchmarks", description=__doc__)
    add = parser.add_argument
    add("videos", nargs="*", type=Path, help="folders; the first should hold 256p copies")
    add("--only", nargs="+", choices=_PARTS, default=_PARTS)
    add("--models", nargs="+", choices=("i3d_r50", "c2d_r50"), default=("i3d_r50", "c2d_r50"))
    add("--compile", action="store_true", help="also time compiled against compiled")
    add("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if not arguments.videos and {"loading", "pipelines"} & set(arguments.only):
        parser.error("name a folder of videos, or add --only blocks networks")
    device = join().device
    gpu = device.type == "cuda"
    setting = Setting(device=device, clips=8 if gpu else 2, rounds=arguments.rounds)
    hardware = torch.cuda.get_device_name() if gpu else platform.machine()
    print(f"{hardware}, {usable_cores()} cores, torch {torch.__version__}, av {version('av')}")
    with TemporaryDirectory() as scratch:
        if "loading" in arguments.only:
            for folder in arguments.videos:
                loading.compare(folder.name, _some(folder), Path(scratch), 4 * setting.rounds)
        if "blocks" in arguments.only:
            blocks.compare(setting)
        if "networks" in arguments.only:
            for name in arguments.models:
                networks.compare(name, setting, compiled=arguments.compile)
        if "pipelines" in arguments.only:
            steps, videos = (100, 64) if gpu else (4, 1)
            pipelines.compare(_some(arguments.videos[0]), Path(scratch), setting, steps, videos)


def _some(folder: Path) -> list[Path]:
    files = find_videos([folder])
    return random.Random(0).sample(files, min(len(files), 20))


if __name__ == "__main__":
    main()
