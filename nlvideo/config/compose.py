"""Let Hydra compose the experiments and the overrides, and tell which keys came from which."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.version import VersionBase
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from nlvideo.config.overrides import parse, quoted, values_of
from nlvideo.data.formats import FORMATS
from nlvideo.errors import UserError, require_choice, require_path, suggest
from nlvideo.plain import flatten, nest, to_plain
from nlvideo.scoring.config import TestConfig
from nlvideo.training.config import TrainConfig

Verb = Literal["train", "test"]
_PACKAGE = Path(__file__).resolve().parents[1]
# It lies inside the package once that is installed, and beside it in a checkout.
CONFIGS = next(
    path for path in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if path.is_dir()
)
DEFAULTS = {"train": flatten(to_plain(TrainConfig())), "test": flatten(to_plain(TestConfig()))}
_GROUPS = {"train": ("data", "experiment", "ablation"), "test": ("data",)}
_hydra_in_use = threading.RLock()


@dataclass(frozen=True)
class Keys:
    """Both by dotted key. What neither has is left to a checkpoint, or to the defaults."""

    typed: dict[str, Any]
    preset: dict[str, Any]  # what the experiment and the data format set
    hydra: DictConfig | None = None  # its own settings: the sweep's parameters, and the launcher


def compose_keys(verb: Verb, overrides: list[str], config_dir: Path | None = None) -> Keys:
    for override in overrides:
        _require_key(verb, override)
    if config_dir:
        require_path("--config-dir", config_dir)
        overrides = [*overrides, f"hydra.searchpath=[{quoted(f'file://{config_dir.resolve()}')}]"]
    with _our_hydra(), _readable_errors():
        composition = compose(verb, overrides, return_hydra_config=True)
        ours = OmegaConf.masked_copy(
            composition, [str(key) for key in composition if key != "hydra"]
        )
        given = {
            key: value for key, value in _values(ours, resolve=False).items() if value != MISSING
        }
        if any("${" in str(value) for value in given.values()):  # which may name an unset key
            filled = _values(OmegaConf.create(nest(DEFAULTS[verb] | given)), resolve=True)
            given = {key: filled[key] for key in given}
    typed = values_of(overrides).keys() & given.keys()
    preset = {key: value for key, value in given.items() if key not in typed}
    return Keys({key: given[key] for key in typed}, preset, composition.hydra)


def _values(config: DictConfig, *, resolve: bool) -> dict[str, Any]:
    tree: Any = OmegaConf.to_container(config, resolve=resolve)
    return flatten(tree)


@contextmanager
def _our_hydra() -> Iterator[None]:
    """Hydra's state belongs to the whole process, and the caller may be a Hydra program too."""
    with _hydra_in_use:
        Plugins.instance()  # the launchers register themselves once, and must stay
        store = ConfigStore.instance()
        theirs = GlobalHydra.instance().hydra
        stored = dict(store.repo)
        base = VersionBase.instance().version_base
        try:
            store.repo.pop("data", None)
            for verb, defaults in DEFAULTS.items():  # all unset, so that we see what sets them
                store.store(f"nlvideo_{verb}", nest(dict.fromkeys(defaults, MISSING)))
            for name, kind in FORMATS.items():
                store.store(name, {"format": name} | ({"flip": True} if kind.flip else {}), "data")
            GlobalHydra.instance().clear()
            with initialize_config_dir(str(CONFIGS), version_base="1.3"):
                yield
        finally:
            store.repo, GlobalHydra.instance().hydra = stored, theirs
            VersionBase.instance().version_base = base


@contextmanager
def _readable_errors() -> Iterator[None]:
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
    if group == "data":
        return list(FORMATS)
    folder = CONFIGS / group
    return sorted(str(path.relative_to(folder).with_suffix("")) for path in folder.rglob("*.yaml"))


def _require_key(verb: Verb, text: str) -> None:
    override = parse(text)
    key = override.key_or_group
    known = [*DEFAULTS[verb], *_GROUPS[verb]]
    if override.is_hydra_override():
        return
    if key not in known and not any(name.startswith(f"{key}.") for name in known):
        same_name = [name for name in known if name.split(".")[-1] == key.split(".")[-1]]
        nearest = suggest(key, known) if len(same_name) != 1 else f" Did you mean {same_name[0]}?"
        raise UserError(f"{key} is not a key.{nearest} `nlvideo {verb} --cfg job` lists them.")
    if override.is_sweep_override():
        raise UserError(
            f"{text} has several values. Add -m to sweep over them, or write a list as [a,b]."
        )
