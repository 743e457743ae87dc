"""Write `version1.tar.xz`. It must run against release 0.1.0, which is commit 4e0ff96:

git archive 4e0ff96 | tar -x -C OLD && PYTHONPATH=OLD python write_files.py
"""

import json
import os
import signal
import subprocess
import sys
import tarfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import torch
from nlvideo.engine.step import Learner

from nlvideo import create_model, predict
from nlvideo.cli.jobs import run_command
from nlvideo.clips import Clip, Views
from nlvideo.models.build import build
from nlvideo.models.weights import save_weights
from nlvideo.plain import to_plain
from nlvideo.video.encode import write_pictures

KEYS = ["init=start.safetensors", "data.root=videos", "train.epochs=3", "train.batch_size=2"]
KEYS += ["train.optimizer=sgd", "test.clips=2"]

archive = Path(__file__).resolve().with_name("version1.tar.xz")
os.chdir(mkdtemp())
torch.set_num_threads(1)
torch.manual_seed(0)
random = np.random.default_rng(0)
for name, colour in {"red": (200, 40, 40), "blue": (40, 40, 200)}.items():
    for number in range(5):
        noise = random.integers(-40, 40, (1, 5, 6, 3)).repeat(12, 0).repeat(8, 1).repeat(8, 2)
        pictures = [np.roll(picture, step, 1) for step, picture in enumerate(noise + colour)]
        write_pictures(Path(f"videos/{name}/{name}{number}.mp4"), np.uint8(pictures), 30)

spec = create_model("c2d_tiny", 2, "res3", nl_f="concatenation").spec
spec = replace(spec, clip=Clip(frames=4, stride=2, crop=32), views=Views(clips=2))
model = build(replace(spec, architecture=replace(spec.architecture, width=2)))
torch.nn.init.ones_(model.res3[0].non_local.norm.weight)
torch.nn.init.normal_(model.head.weight, std=0.3)
save_weights(Path("start.safetensors"), model)
run_command("train", [*KEYS, "run.dir=finished"], show=False)

original = Learner.step


def step_and_stop(self, batches, step, steps):
    if step == 5:  # the second epoch has steps 4 to 7
        signal.raise_signal(signal.SIGTERM)
    return original(self, batches, step, steps)


Learner.step = step_and_stop
with suppress(SystemExit):
    run_command("train", [*KEYS, "run.dir=stopped"], show=False)
for arguments in ["prepare", "videos", "prepared"], ["report", "finished", "-o", "report"]:
    subprocess.run([sys.executable, "-m", "nlvideo", *arguments], check=True)

expected = {
    "keys": KEYS,
    "x3d": to_plain(create_model("x3d_s", 2, ["blocks.2.res_blocks.1"]).spec),
    "x3d_tensors": list(create_model("x3d_s", 2, ["blocks.2.res_blocks.1"]).state_dict()),
    "probabilities": {
        f"{checkpoint} {folder}": [p.probabilities.tolist() for p in predict(checkpoint, folder)]
        for checkpoint in ("start.safetensors", "finished")
        for folder in ("videos", "prepared")
    },
}
Path("expected.json").write_text(json.dumps(expected))
for path in Path().glob("*/events.*"):  # their names hold the machine's
    path.rename(path.with_name("events.out.tfevents.1.host.1.0"))
with tarfile.open(archive, "w:xz") as file:
    for path in sorted(Path().iterdir()):
        file.add(path)
