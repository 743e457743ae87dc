"""The `nl` keys, and the blocks that they describe on a backbone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from nlvideo.errors import UserError, first_few, require_range, suggest
from nlvideo.models.backbone import Backbone
from nlvideo.nn.block import BlockInit, BlockOptions, Extent, Pool
from nlvideo.nn.pairwise.base import find_function


@dataclass(frozen=True, kw_only=True)
class NonLocal:
    at: str | tuple[str, ...] = "five"
    one: str | None = None  # the place that `at=one` means, if not the backbone's usual one
    f: str = BlockOptions.f
    extent: Extent = BlockOptions.extent
    pool: Pool = BlockOptions.pool
    scale: bool = BlockOptions.scale
    norm: bool | None = None  # by default a block keeps what it has; see `plan_blocks`
    group_frames: int = BlockOptions.group_frames
    init: BlockInit = BlockOptions.init

    def __post_init__(self) -> None:
        find_function(self.f)
        require_range("nl.group_frames", self.group_frames, 0)


def plan_blocks(
    backbone: Backbone, nl: NonLocal, existing: dict[str, BlockOptions], *, new_norm: bool
) -> dict[str, BlockOptions]:
    """`existing` are the blocks of the starting weights. A new block has a norm if `new_norm`."""
    blocks = {}
    for site in find_sites(backbone, nl.at, existing):
        old = existing.get(site)
        usual_norm = old.norm if old and old.f == nl.f else new_norm
        blocks[site] = BlockOptions(
            f=nl.f,
            extent=nl.extent,
            pool=nl.pool,
            scale=nl.scale,
            norm=usual_norm if nl.norm is None else nl.norm,
            group_frames=nl.group_frames if backbone.groups_frames_at(site) else 0,
            init=nl.init,
        )
    return blocks


def find_sites(
    backbone: Backbone, at: str | Sequence[str], existing: dict[str, BlockOptions]
) -> list[str]:
    """The modules that blocks follow, in the order in which they run."""
    named = {"none": [], **backbone.placements()}
    sites = []
    for place in [at] if isinstance(at, str) else at:
        if place in existing and not isinstance(at, str):
            sites.append(place)
        elif place in named:
            sites += named[place]
        elif backbone.accepts_site(place):
            sites.append(place)
        else:
            raise _misfit(backbone, place, list(named))
    if len(set(sites)) < len(sites):
        raise UserError(f"nl.at=[{','.join(at)}] repeats a place. Name each once.")
    layers = backbone.layers
    return sorted(sites, key=layers.index) if set(sites) <= set(layers) else sites


def _misfit(backbone: Backbone, place: str, names: list[str]) -> UserError:
    runs = [
        list(run)
        for _, run in groupby(backbone.layers, lambda name: name.rpartition(".")[0] or name)
    ]
    ranges = [f"{run[0]} to {run[-1]}" if len(run) > 1 else run[0] for run in runs]
    nearest = suggest(place, backbone.layers if "." in place else names)
    names = [name for name in names if name not in backbone.layers]
    return UserError(
        f"nl.at={place} does not fit {backbone.name}.{nearest} "
        f"Use {first_few(names, 40)}, or a list from {', '.join(ranges)}."
    )
