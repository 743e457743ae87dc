"""The whole configuration of a training run or a test, and the model that it describes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nlvideo.clips import Clip, Views
from nlvideo.data.records import DataConfig
from nlvideo.engine.device import Precision
from nlvideo.engine.optim import Training
from nlvideo.errors import UserError, require_range
from nlvideo.models.architectures import StemName, find_sites
from nlvideo.models.build import find_architecture, with_stem
from nlvideo.models.sources import imagenet_name
from nlvideo.models.spec import ModelSpec
from nlvideo.nn.block import BlockInit, BlockOptions, Extent, Pool
from nlvideo.nn.pairwise import Pairwise
from nlvideo.plain import flatten, to_plain


@dataclass(frozen=True, kw_only=True)
class NonLocal:
    at: str | tuple[str, ...] = "five"
    f: Pairwise = BlockOptions.f
    extent: Extent = BlockOptions.extent
    pool: Pool = BlockOptions.pool
    scale: bool = BlockOptions.scale
    norm: bool | None = None  # by default a block keeps what it has; a new one, unless BN is frozen
    group_frames: int = BlockOptions.group_frames  # in res3 only, as in the authors' code
    init: BlockInit = BlockOptions.init

    def __post_init__(self) -> None:
        require_range("nl.group_frames", self.group_frames, 0)


@dataclass(frozen=True, kw_only=True)
class Run:
    """Where and on what a job runs. None of it changes the recipe."""

    dir: str | None = None
    devices: int | None = None
    workers: int | None = None  # loader processes a device
    save_minutes: float = 10.0
    log_steps: int = 10

    def __post_init__(self) -> None:
        require_range("run.devices", 1 if self.devices is None else self.devices, 1, 1024)
        require_range("run.workers", self.workers or 0, 0, 256)
        require_range("run.save_minutes", self.save_minutes, 0)
        require_range("run.log_steps", self.log_steps, 1)

    @property
    def folder(self) -> Path:
        assert self.dir is not None, "the command line names the folder"
        return Path(self.dir).expanduser()


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    model: str = "i3d_r50"
    stem: StemName | None = None  # by default the model's own
    init: str = "imagenet"
    inherit: bool = True  # take the architecture, blocks and clip of the checkpoint in `init`
    nl: NonLocal = field(default_factory=NonLocal)
    clip: Clip = field(default_factory=Clip)
    data: DataConfig = field(default_factory=DataConfig)
    train: Training = field(default_factory=Training)
    test: Views = field(default_factory=Views)
    run: Run = field(default_factory=Run)
    seed: int = 0

    def __post_init__(self) -> None:
        require_range("seed", self.seed, 0, 2**63 - 1)
        self.test.scale(self.clip)


@dataclass(frozen=True, kw_only=True)
class TestConfig:
    checkpoint: str = ""  # must be given
    data: DataConfig = field(default_factory=DataConfig)
    test: Views = field(default_factory=Views)
    precision: Precision = "auto"
    run: Run = field(default_factory=Run)


def plan_model(config: TrainConfig, start: ModelSpec | None) -> ModelSpec:
    """The model to train, but for its classes. `start` describes the checkpoint in `init`."""
    same = start is not None and start.name == config.model
    row = start.architecture if start and same else find_architecture(config.model)
    row = with_stem(config.model, row, config.stem)
    if config.init == "imagenet":
        imagenet_name(config.model, row)
    if row is None and config.train.freeze != "none":
        raise UserError(
            f"train.freeze={config.train.freeze} does not fit {config.model}. Use none."
        )
    nl, blocks = config.nl, {}
    for site in find_sites(config.model, row, nl.at):
        old = start.blocks.get(site) if start else None
        norm = old.norm if old and old.f == nl.f else config.train.bn != "frozen"
        blocks[site] = BlockOptions(
            f=nl.f,
            extent=nl.extent,
            pool=nl.pool,
            scale=nl.scale,
            norm=norm if nl.norm is None else nl.norm,
            group_frames=nl.group_frames if site.startswith("res3") else 0,
            init=nl.init,
        )
    return ModelSpec(
        name=config.model, architecture=row, blocks=blocks, clip=config.clip, views=config.test
    )


def inherited(start: ModelSpec, typed_model: object) -> dict[str, Any]:
    """The keys that starting from a checkpoint sets, unless the user types them."""
    keys = {"model": start.name, "nl.at": list(start.blocks) or "none"}
    keys |= flatten({"clip": to_plain(start.clip)})
    if start.architecture and typed_model in (None, start.name):
        keys["stem"] = start.architecture.stem
    if blocks := [to_plain(block) for block in start.blocks.values()]:
        keys |= {f"nl.{key}": value for key, value in blocks[0].items() if key != "norm"}
        keys["nl.group_frames"] = max(block["group_frames"] for block in blocks)
    return keys
