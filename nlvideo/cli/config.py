"""From YAML and overrides to a checked, typed configuration. Hydra only composes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from nlvideo.cli import console
from nlvideo.cli.overrides import parse
from nlvideo.data.formats import data_root
from nlvideo.engine.config import TestConfig, TrainConfig, inherited, plan_model
from nlvideo.errors import UserError, require_choice, suggest
from nlvideo.models.sources import locate
from nlvideo.models.spec import ModelSpec
from nlvideo.models.weights import has_spec, read_spec
from nlvideo.plain import flatten, from_plain, to_plain

Verb = Literal["train", "test"]
_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once installed; beside it in a checkout.
CONFIGS = next(
    path for path in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if path.is_dir()
)
_GROUPS = {"train": ("data", "experiment", "ablation"), "test": ("data",)}
_DEFAULTS = {"train": to_plain(TrainConfig()), "test": to_plain(TestConfig())}
for _verb, _values in _DEFAULTS.items():
    ConfigStore.instance().store(f"{_verb}_defaults", _values)


@dataclass(frozen=True)
class Plan:
    config: TrainConfig | TestConfig
    start: ModelSpec | None = None  # of the checkpoint in `init`


@contextmanager
def composing() -> Iterator[None]:
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        yield


def composed(verb: Verb, overrides: list[str]) -> DictConfig:
    """Call it within `composing`."""
    for override in parse(overrides):
        _require_key(verb, override)
    with readable_errors():
        return compose(verb, overrides, return_hydra_config=True)


def make_plan(verb: Verb, composition: DictConfig, overrides: list[str], job: str = "") -> Plan:
    """Add what a checkpoint brings, and refuse what is wrong before any slow work.

    In a sweep, `job` is the job's name: given a sweep as its checkpoint, it takes its namesake.
    """
    with readable_errors():
        ours = OmegaConf.masked_copy(composition, [str(k) for k in composition if k != "hydra"])
        values: Any = OmegaConf.to_container(ours, resolve=True)
    typed = {key for override in parse(overrides) for key in flatten(as_tree(override))}
    key = "init" if verb == "train" else "checkpoint"
    if not values[key]:
        raise UserError(f"{key} is not set. Name a run's folder or a weights file: {key}=runs/mine")
    if job and isinstance(values[key], str) and Path(values[key], job).expanduser().is_dir():
        values[key] = str(Path(values[key], job))
    if verb == "test":
        config = from_plain(TestConfig, values)
        spec = read_spec(console.watch(locate(config.checkpoint)))
        _fill(values, flatten({"test": to_plain(spec.views)}), typed)
        config = from_plain(TestConfig, values)
        config.test.scale(spec.clip)
        return Plan(config)
    start, init = None, str(values["init"])
    if init not in ("imagenet", "scratch") and has_spec(weights := console.watch(locate(init))):
        start = read_spec(weights)
        if values["inherit"]:
            _fill(values, inherited(start, values["model"] if "model" in typed else None), typed)
    training = from_plain(TrainConfig, values)
    plan_model(training, start)
    return Plan(training, start)


def require_data(plan: Plan) -> None:
    data_root(plan.config.data)


def as_tree(override: Override) -> dict[str, Any]:
    return {override.key_or_group: override.value()}


@contextmanager
def readable_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).partition("/")
        if options := _options(group):
            require_choice(group, name, options)
        raise UserError(re.split(r"\s*Config search path", str(error))[0]) from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        cause = f" {error.__cause__}" if isinstance(error.__cause__, OmegaConfBaseException) else ""
        lines = f"{error}{cause}".split("\n")
        raise UserError(" ".join(line.strip() for line in lines if "_type=" not in line)) from None


def _options(group: str) -> list[str]:
    folder = CONFIGS / group
    return sorted(str(path.relative_to(folder).with_suffix("")) for path in folder.rglob("*.yaml"))


def _require_key(verb: Verb, override: Override) -> None:
    key, known = override.key_or_group, [*flatten(_DEFAULTS[verb]), *_GROUPS[verb]]
    if override.is_hydra_override():
        return
    if key not in known and key not in _DEFAULTS[verb]:
        same_name = [name for name in known if name.split(".")[-1] == key.split(".")[-1]]
        nearest = suggest(key, known) if len(same_name) != 1 else f" Did you mean {same_name[0]}?"
        raise UserError(f"{key} is not a key.{nearest} `nlvideo {verb} --cfg job` lists them.")
    if override.is_sweep_override():
        raise UserError(
            f"{override.input_line} has several values. Add -m to sweep over them, "
            "or write a list as [a,b]."
        )


def _fill(values: dict[str, Any], found: dict[str, Any], typed: set[str]) -> None:
    for key in found.keys() - typed:
        group, _, name = key.rpartition(".")
        (values[group] if group else values)[name] = found[key]
