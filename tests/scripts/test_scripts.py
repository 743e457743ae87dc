import subprocess
import sys
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data, restoration
from torch.testing import assert_close

from scripts import non_local_means as means
from tests.helpers import ROOT


@pytest.mark.parametrize(
    "parts", [["--only", "blocks", "race-layers"], pytest.param([], marks=pytest.mark.slow)]
)
def test_the_gpu_check_runs_on_a_cpu(parts):
    command = [sys.executable, ROOT / "scripts/gpu_check.py", "--cpu", *parts]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for row in "ok blocks", "training step, layers", "ok race-layers":
        assert row in done.stdout


def test_non_local_means_equals_its_formula():
    picture, h = torch.rand(3, 5, 6, dtype=torch.float64), 0.3
    padded = np.pad(picture.numpy(), ((0, 0), (1, 1), (1, 1)), mode="reflect")
    patches = {(y, x): padded[:, y : y + 3, x : x + 3] for y, x in product(range(5), range(6))}
    expected = torch.empty_like(picture)
    for (y, x), p in patches.items():
        weights = {at: float(np.exp(-np.mean((p - q) ** 2) / h**2)) for at, q in patches.items()}
        total = sum(weight * picture[:, *at] for at, weight in weights.items())
        expected[:, y, x] = total / sum(weights.values())
    assert_close(means.non_local_means(picture, h, patch=3), expected)


def test_non_local_means_denoises_as_well_as_scikit_images(monkeypatch, capsys):
    Image.fromarray(data.astronaut()[20:116, 160:256]).save("clean.png")
    monkeypatch.setattr(sys, "argv", ["non_local_means.py", "clean.png"])
    means.main()
    lines = capsys.readouterr().out.splitlines()[:3]
    noise, box, ours = (float(line.split()[-2]) for line in lines)
    clean = np.array(Image.open("clean.png")) / 255
    noisy = clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)
    theirs = max(
        means.psnr(torch.tensor(denoised), torch.tensor(clean))
        for h in (0.04, 0.06, 0.08)
        for denoised in [restoration.denoise_nl_means(noisy, 5, 6, h, sigma=0.1, channel_axis=-1)]
    )
    assert noise < box < ours
    assert ours > theirs - 1
    assert Image.open("denoised.png").size == (3 * 96, 96)
