"""The ResNets, their stems and the places for blocks, as data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from nlvideo.errors import UserError, suggest

StemName = Literal["slowfast", "slow", "paper", "caffe2_32x2", "caffe2_8x8", "mmaction2"]
Triple = tuple[int, int, int]
Pooling = tuple[Triple, Triple, Triple]  # kernel, stride, padding; each T x H x W
STAGES = ("res2", "res3", "res4", "res5")


@dataclass(frozen=True)
class Stem:
    stride: int  # of the first convolution, in time
    pool1: Pooling
    pool2: Pooling | None = ((2, 1, 1), (2, 1, 1), (0, 0, 0))  # after res2


STEMS: dict[StemName, Stem] = {
    "slowfast": Stem(1, ((1, 3, 3), (1, 2, 2), (0, 1, 1))),
    "slow": Stem(1, ((1, 3, 3), (1, 2, 2), (0, 1, 1)), None),
    "paper": Stem(2, ((3, 3, 3), (2, 2, 2), (1, 1, 1)), ((3, 1, 1), (2, 1, 1), (1, 0, 0))),
    "caffe2_32x2": Stem(2, ((2, 3, 3), (2, 2, 2), (0, 0, 0))),
    "caffe2_8x8": Stem(1, ((1, 3, 3), (1, 2, 2), (0, 0, 0))),
    "mmaction2": Stem(2, ((1, 3, 3), (2, 2, 2), (0, 1, 1))),
}


@dataclass(frozen=True, kw_only=True)
class Architecture:
    depths: tuple[int, ...]  # residual blocks in res2 to res5
    bottleneck: bool = True
    width: int = 64
    stem: StemName = "slowfast"
    stem_kernel: int = 1  # in time; 1 is a 2D convolution
    kernels: tuple[tuple[int, ...], ...] = ((1,),) * 4  # in time, cycled within a stage
    inflated: Literal["a", "b"] = "a"  # which convolution of a block takes that kernel

    def kernel(self, stage: int, block: int) -> int:
        return self.kernels[stage][block % len(self.kernels[stage])]

    @property
    def sites(self) -> list[str]:
        stages = zip(STAGES, self.depths, strict=True)
        return [f"{stage}.{block}" for stage, depth in stages for block in range(depth)]


_C2D = {
    "r18": Architecture(depths=(2, 2, 2, 2), bottleneck=False),
    "r50": Architecture(depths=(3, 4, 6, 3)),
    "r101": Architecture(depths=(3, 4, 23, 3)),
}
_I3D = {
    depth: replace(row, stem_kernel=5, kernels=((3,), (3, 1), (3, 1), (1, 3)))
    for depth, row in _C2D.items()
}
ARCHITECTURES = {
    **{f"c2d_{depth}": row for depth, row in _C2D.items()},
    **{f"i3d_{depth}": row for depth, row in _I3D.items()},
    **{f"i3d3x3_{depth}": replace(_I3D[depth], inflated="b") for depth in ("r50", "r101")},
    **{
        f"slow_{depth}": replace(row, stem="slow", kernels=((1,), (1,), (3,), (3,)))
        for depth, row in _C2D.items()
    },
    "c2d_tiny": replace(_C2D["r18"], width=8),  # the demo's
}
PYTORCHVIDEO = ("x3d_s", "r2plus1d_r50")

# Blocks in res3 and res4, by the depth of res4.
_SPREAD: dict[int, dict[str, tuple[Sequence[int], Sequence[int]]]] = {
    6: {"five": ((1, 3), (1, 3, 5)), "ten": (range(4), range(6))},
    23: {"five": ((1, 3), (6, 13, 20)), "ten": (range(4), (3, 6, 10, 13, 17, 20))},
}


def placements(architecture: Architecture | None) -> dict[str, list[str]]:
    """The named placements that fit an architecture."""
    named: dict[str, list[str]] = {"none": []}
    if architecture is None:
        return named
    for stage, depth in zip(STAGES, architecture.depths, strict=True):
        named[stage] = [f"{stage}.{max(depth - 2, 0)}"]
    named["one"] = named["res4"]
    for name, (res3, res4) in _SPREAD.get(architecture.depths[2], {}).items():
        named[name] = [f"res3.{i}" for i in res3] + [f"res4.{i}" for i in res4]
    return named


def find_sites(model: str, architecture: Architecture | None, at: str | Sequence[str]) -> list[str]:
    """The modules that blocks follow. Those of pytorchvideo's models are checked when built."""
    named = placements(architecture)
    if isinstance(at, str) and at in named:
        return named[at]
    sites = [at] if isinstance(at, str) else list(at)
    if len(set(sites)) < len(sites):
        raise UserError(f"nl.at=[{','.join(sites)}] repeats a place. Name each once.")
    if architecture is None:
        if isinstance(at, str) and "." not in at:
            raise UserError(
                f"nl.at={at} does not fit {model}. Use none, or a list of its modules, "
                "such as [blocks.3.res_blocks.1]."
            )
        return sites
    for site in sites:
        if site not in architecture.sites:
            stages = zip(STAGES, architecture.depths, strict=True)
            ranges = ", ".join(f"{stage}.0 to {stage}.{depth - 1}" for stage, depth in stages)
            nearest = suggest(
                site, [*named, *architecture.sites] if site == at else architecture.sites
            )
            raise UserError(
                f"nl.at={site} does not fit {model}.{nearest} "
                f"Use {', '.join(named)}, or a list from {ranges}."
            )
    return sorted(sites, key=architecture.sites.index)
