"""Each row gives the best peer's figure divided by ours, and then every contender's figure."""

import argparse
import random
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from nlvideo.devices.precision import DTYPES, has_native_bf16
from nlvideo.devices.tuning import tuned
from nlvideo.devices.world import alone
from nlvideo.scoring.predict import find_inputs
from scripts.benchmarks import blocks, choices, feeding, loading, networks, pipelines, transfer
from scripts.benchmarks.operators import count_operators
from scripts.benchmarks.timing import Setting, show

_USUAL = ("loading", "feeding", "blocks", "networks", "pipelines")


def main() -> None:
    arguments, device = _arguments(), alone().device
    gpu, parts = device.type == "cuda", arguments.only
    setting = Setting(
        device=device,
        clips=8 if gpu else 2,
        rounds=arguments.rounds,
        precision=arguments.precision or ("bf16" if has_native_bf16(device) else "fp32"),
    )
    print(setting.describe())
    settings = nullcontext() if arguments.untuned else tuned(device, steady_shapes=True)
    with TemporaryDirectory() as scratch, settings:
        for folder in arguments.videos:
            if "loading" in parts:
                loading.compare(folder.name, _some(folder), Path(scratch), 4 * setting.rounds)
            if "feeding" in parts:
                feeding.compare(folder.name, _some(folder), Path(scratch), setting.rounds)
        if "blocks" in parts:
            blocks.compare(setting)
            blocks.compare_memory(setting)
        if "networks" in parts:
            for name in arguments.models:
                networks.compare(name, setting, compiled=arguments.compile)
        if "choices" in parts:
            choices.compare_layers(setting)
        if "operators" in parts:
            show(
                "i3d_r50 training step, with a GPU's layers", count_operators(setting), "operators"
            )
        if "transfer" in parts:
            transfer.compare(arguments.videos[0], Path(scratch), setting)
        if "pipelines" in parts:
            steps, videos = (100, 64) if gpu else (4, 1)
            pipelines.compare(_some(arguments.videos[0]), Path(scratch), setting, steps, videos)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m scripts.benchmarks", description=__doc__)
    add = parser.add_argument
    add("videos", nargs="*", type=Path, help="folders; the first should hold 256p copies")
    add("--only", nargs="+", choices=(*_USUAL, "choices", "operators", "transfer"), default=_USUAL)
    add("--models", nargs="+", choices=("i3d_r50", "c2d_r50"), default=("i3d_r50", "c2d_r50"))
    add("--precision", choices=DTYPES, help="by default bf16 where it is native, and else fp32")
    add("--untuned", action="store_true", help="leave the process as a user's own program has it")
    add("--compile", action="store_true", help="also time compiled against compiled")
    add("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if not arguments.videos and {"loading", "feeding", "pipelines", "transfer"} & set(
        arguments.only
    ):
        parser.error("name a folder of videos, or add --only blocks networks")
    return arguments


def _some(folder: Path) -> list[Path]:
    files = find_inputs(folder, None)
    return random.Random(0).sample(files, min(len(files), 20))


if __name__ == "__main__":
    main()
