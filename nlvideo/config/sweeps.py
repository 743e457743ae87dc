"""Expand a sweep into its jobs, name them, and check each one's keys before any starts."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice, product
from pathlib import Path

from hydra.core.override_parser.types import ValueType
from omegaconf import DictConfig

from nlvideo.config.compose import Keys, Verb, compose_keys
from nlvideo.config.overrides import parse, values_of
from nlvideo.errors import UserError

MAX_JOBS = 10_000


@dataclass(frozen=True)
class Sweep:
    jobs: dict[str, Keys]  # by the name of each one's folder
    hydra: DictConfig


def expand(verb: Verb, overrides: list[str], config_dir: Path | None) -> Sweep:
    fixed = [override for override in overrides if not parse(override).is_sweep_override()]
    hydra = compose_keys(verb, fixed, config_dir).hydra
    assert hydra is not None
    from_ablation = [f"{key}={value}" for key, value in (hydra.sweeper.get("params") or {}).items()]
    choices = _choices([*from_ablation, *overrides])
    if not 0 < (count := math.prod(map(len, choices.values()))) <= MAX_JOBS:
        raise UserError(f"The sweep has {count:,} jobs; 1 to {MAX_JOBS:,} are allowed.")
    swept = [len(values) > 1 for values in choices.values()]
    combinations = [list(chosen) for chosen in product(*choices.values())]
    names = [_name([o for o, varies in zip(c, swept, strict=True) if varies]) for c in combinations]
    if (commonest := Counter(names).most_common(1)[0])[1] > 1:
        raise UserError(f"Two jobs would share the folder {commonest[0]}. Name each value once.")
    jobs = {
        name: _with_namesake(compose_keys(verb, chosen, config_dir), name)
        for name, chosen in zip(names, combinations, strict=True)
    }
    return Sweep(jobs, hydra)


def _choices(overrides: list[str]) -> dict[str, list[str]]:
    """Each key's values, as overrides. A later override replaces an earlier one."""
    choices = {}
    for text in overrides:
        override = parse(text)
        if not override.is_sweep_override():
            choices[override.key_or_group] = [text]
        elif override.is_discrete_sweep() and override.value_type != ValueType.GLOB_CHOICE_SWEEP:
            values = islice(override.sweep_string_iterator(), MAX_JOBS + 1)
            choices[override.key_or_group] = [f"{override.get_key_element()}={v}" for v in values]
        else:
            raise UserError(f"Cannot sweep {text}. Use a,b,c or range(0,3).")
    return choices


def _name(varying: list[str]) -> str:
    parts = (
        f"{key}={'+'.join(map(str, value)) if isinstance(value, list) else value}"
        for key, value in sorted(values_of(varying).items())
    )
    name = re.sub(r"[^\w.,=+-]+", "_", ",".join(parts)) or "job"
    digest = sha256(name.encode()).hexdigest()[:8]
    return name if len(name.encode()) < 200 else f"{name[-60:]}-{digest}"


def _with_namesake(keys: Keys, name: str) -> Keys:
    """If a job's checkpoint is another sweep, it means the job of the same name there."""
    typed = dict(keys.typed)
    for key in "init", "checkpoint":
        value = (keys.preset | typed).get(key)
        if isinstance(value, str) and Path(value, name).expanduser().is_dir():
            typed[key] = str(Path(value, name))
    return Keys(typed, keys.preset)
