"""Sweeps. Hydra's sweeper and launchers run the jobs; this names, checks and counts them."""

import math
import os
import re
import shlex
import sys
import traceback
from collections import Counter
from contextlib import nullcontext
from hashlib import sha256
from itertools import islice, product
from pathlib import Path
from typing import cast
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import ValueType
from omegaconf import DictConfig, OmegaConf
from submitit.core.utils import UncompletedJobError

from nlvideo.cli import config, console, jobs
from nlvideo.cli.config import Plan, Verb
from nlvideo.cli.overrides import parse, quoted
from nlvideo.engine import folder
from nlvideo.engine.world import launched_world
from nlvideo.errors import UserError, some
from nlvideo.files import write_json
from nlvideo.plain import flatten, to_plain

_MAX_JOBS = 10_000


def run_sweep(verb: Verb, overrides: list[str]) -> None:
    with config.composing():
        fixed = [o.input_line or "" for o in parse(overrides) if not o.is_sweep_override()]
        base = config.composed(verb, fixed)
        preset = [
            f"{key}={value}" for key, value in (base.hydra.sweeper.get("params") or {}).items()
        ]
        choices = _choices([*preset, *overrides])
        swept = [key for key, values in choices.items() if len(values) > 1]
        plans = _plan_all(verb, choices, swept)
    typed = next(iter(plans.values())).config.run
    with nullcontext(typed.folder) if typed.dir else jobs.new_folder() as here:
        if (here / folder.IDENTITY).exists():
            raise UserError(f"{here} holds a single run. Choose another run.dir for the sweep.")
        if jobs.is_main():
            if not typed.dir:
                console.note(jobs.resume_hint(here))
            for name, plan in plans.items():
                if not (here / name / folder.CONFIG).exists():
                    write_json(here / name / folder.JOB, flatten(to_plain(plan.config)))
        _launch(verb, overrides, SweepTask(verb, here.absolute(), swept))
    if world := launched_world():
        world.gather(None)  # rank 0 has written everything once all have come this far
        if not world.is_main:
            return
    failed = [name for name in plans if not _succeeded(here / name)]
    report = shlex.join(["nlvideo", "report", str(here)])
    console.note(f"{len(plans) - len(failed)} of {len(plans)} jobs finished. Compare: {report}")
    if failed:
        raise UserError(f"These jobs failed: {some(failed)}. The same command retries only them.")


class SweepTask:
    """What Hydra calls for each job, here or on a cluster's node."""

    def __init__(self, verb: Verb, here: Path, swept: list[str]) -> None:
        self.verb, self.here, self.swept = verb, here, swept

    def __call__(self, composition: DictConfig) -> None:
        overrides = cast(list[str], OmegaConf.to_container(HydraConfig.get().overrides.task))
        name = _job_name(overrides, self.swept)
        world = launched_world()
        try:
            if jobs.is_main():
                console.note(f"Job {name}", "bold")
            plan = config.make_plan(self.verb, composition, overrides, name)
            jobs.run_job(jobs.in_folder(plan, self.here / name))
        except Exception as error:
            expected = isinstance(error, UserError | OSError)
            if not expected:
                traceback.print_exc()
            elif jobs.is_main():
                console.complain(error)
            if jobs.is_main():
                folder.note_failure(self.here / name, error)
            if world and not expected and "SUBMITIT_FOLDER" not in os.environ:
                raise SystemExit(1) from None  # the ranks are out of step, and cannot start another


def _choices(overrides: list[str]) -> dict[str, list[str]]:
    """Each key's values, as overrides. A later override replaces an earlier one."""
    choices = {}
    for override in parse(overrides):
        key = override.get_key_element()
        if not override.is_sweep_override():
            choices[override.key_or_group] = [override.input_line or ""]
        elif override.is_discrete_sweep() and override.value_type != ValueType.GLOB_CHOICE_SWEEP:
            values = islice(override.sweep_string_iterator(), _MAX_JOBS + 1)
            choices[override.key_or_group] = [f"{key}={value}" for value in values]
        else:
            raise UserError(f"Cannot sweep {override.input_line}. Use a,b,c or range(0,3).")
    return choices


def _plan_all(verb: Verb, choices: dict[str, list[str]], swept: list[str]) -> dict[str, Plan]:
    if not 0 < (count := math.prod(map(len, choices.values()))) <= _MAX_JOBS:
        raise UserError(f"The sweep has {count:,} jobs; 1 to {_MAX_JOBS:,} are allowed.")
    combinations = [list(overrides) for overrides in product(*choices.values())]
    names = [_job_name(overrides, swept) for overrides in combinations]
    if (commonest := Counter(names).most_common(1)[0])[1] > 1:
        raise UserError(f"Two jobs would share the folder {commonest[0]}. Name each value once.")
    plans = {}
    for name, overrides in zip(names, combinations, strict=True):
        plans[name] = config.make_plan(verb, config.composed(verb, overrides), overrides, name)
        config.require_data(plans[name])
    return plans


def _job_name(overrides: list[str], swept: list[str]) -> str:
    values: dict[str, object] = {}
    for override in parse(overrides):
        if override.key_or_group in swept:
            values |= flatten(config.as_tree(override))
    parts = (
        f"{key}={'+'.join(map(str, value)) if isinstance(value, list) else value}"
        for key, value in sorted(values.items())
    )
    name = re.sub(r"[^\w.,=+-]+", "_", ",".join(parts)) or "job"
    digest = sha256(name.encode()).hexdigest()[:8]
    return name if len(name.encode()) < 200 else f"{name[-60:]}-{digest}"


def _launch(verb: Verb, overrides: list[str], task: SweepTask) -> None:
    arguments = ["nlvideo", "-m", *overrides, f"hydra.sweep.dir={quoted(str(task.here))}"]
    app = hydra.main(config_path=str(config.CONFIGS), config_name=verb, version_base="1.3")
    # With this variable Hydra raises its errors, and does not print them itself.
    with patch.object(sys, "argv", arguments), patch.dict(os.environ, HYDRA_FULL_ERROR="1"):
        try:
            with config.readable_errors():
                app(task.__call__)()
        except UncompletedJobError as error:
            raise UserError(
                f"A job was lost or refused by the cluster: {str(error).strip().splitlines()[0]} "
                f"Its logs are in {task.here / '.submitit'}; other jobs may still be running."
            ) from None


def _succeeded(job: Path) -> bool:
    return (job / folder.RESULTS).exists() and not (job / folder.ERROR).exists()
