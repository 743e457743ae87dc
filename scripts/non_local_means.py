#!/usr/bin/env python
"""Non-local means (Buades, Coll and Morel, 2005), on the attention code of the non-local block.

It adds noise to a picture, and writes that beside a box filter's result and its own.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from nlvideo.nn.kernels import attention


def non_local_means(picture: Tensor, h: float, patch: int = 3) -> Tensor:
    """Average the pixels of `picture` (C, H, W), weighted by exp(-d / h^2).

    d is the mean squared difference of two pixels' patches, p and q. In -|p - q|^2, the term |p|^2
    cancels in the softmax, and the rest is the dot product of (p, 1) and (2q, -|q|^2).
    """
    padded = F.pad(picture, (patch // 2,) * 4, mode="reflect")
    patches = F.unfold(padded[None], patch).mT  # (1, pixels, C * patch^2)
    norms = patches.square().sum(-1, keepdim=True)
    queries = torch.cat([patches, torch.ones_like(norms)], -1)
    keys = torch.cat([2 * patches, -norms], -1)
    # The values are whole patches, since the fused kernel wants equal widths.
    means = attention(queries, keys, queries, 1 / (h**2 * patches.shape[-1]))
    return means[0, :, patch**2 // 2 : -1 : patch**2].T.reshape(picture.shape)


def pattern() -> Image.Image:
    """A brick wall with a striped disc before it."""
    y, x = np.mgrid[:192, :192]
    mortar = (y % 16 < 2) | ((x + y // 16 * 16) % 32 < 2)
    wall = np.where(mortar[..., None], (215, 210, 195), (165, 75, 55))
    stripes = np.where(((x + y) // 6 % 2)[..., None], (35, 70, 150), (235, 200, 70))
    in_disc = np.hypot(y - 100, x - 110) < 52
    return Image.fromarray(np.where(in_disc[..., None], stripes, wall).astype(np.uint8))


def psnr(picture: Tensor, clean: Tensor) -> float:
    return float(-10 * (picture - clean).square().mean().log10())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, nargs="?", help="by default, a drawn pattern")
    parser.add_argument("-o", "--output", type=Path, default=Path("denoised.png"))
    parser.add_argument("--noise", type=float, default=0.1, help="its deviation; white is 1")
    arguments = parser.parse_args()
    try:
        image = Image.open(arguments.picture).convert("RGB") if arguments.picture else pattern()
    except OSError as error:
        parser.error(f"cannot read {arguments.picture} ({error}); name a PNG or JPEG file")
    if not arguments.noise > 0:
        parser.error(f"--noise {arguments.noise} adds none; use a value such as 0.1")
    image.thumbnail((256, 256))  # every pixel sees every other, so time grows with their square
    clean = torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255
    torch.manual_seed(0)
    noisy = clean + arguments.noise * torch.randn_like(clean)
    results = {
        "noisy": noisy,
        "box filter": F.avg_pool2d(noisy, 3, 1, 1, count_include_pad=False),
        "non-local means": non_local_means(noisy, 0.8 * arguments.noise),
    }
    for name, result in results.items():
        print(f"{name}: {psnr(result, clean):.1f} dB")
    row = torch.cat(list(results.values()), 2).clamp(0, 1).permute(1, 2, 0)
    Image.fromarray((255 * row).round().byte().numpy()).save(arguments.output)
    print(f"Wrote {arguments.output}.")


if __name__ == "__main__":
    main()
