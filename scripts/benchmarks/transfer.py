"""The whole of `experiment=transfer` from an empty store, beside a plain transformers script."""

import os
import subprocess
import sys
from pathlib import Path

from scripts.benchmarks.timing import OURS, Setting, seconds, show


def compare(root: Path, scratch: Path, setting: Setting) -> None:
    keys = "experiment=transfer", f"data.root={root}", f"train.precision={setting.precision}"
    commands = {
        OURS: ["-m", "nlvideo", "train", *keys, f"run.dir={scratch / 'run'}"],
        "transformers": [Path(__file__).with_name("plain_probe.py"), root, setting.precision],
    }
    environment = os.environ | {"NLVIDEO_CACHE": str(scratch / "cache")}

    def run(name: str) -> None:
        command = [sys.executable, *commands[name]]
        done = subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
        print(f"  {name}: {done.stdout.splitlines()[0]}")

    times = {name: seconds(lambda name=name: run(name)) for name in commands}
    show(f"{root.name}, a whole run", times, "s")
