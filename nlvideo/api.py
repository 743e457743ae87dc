"""Training and testing from Python. The command line is a client of these functions."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from nlvideo.config.compose import Keys, Verb, compose_keys
from nlvideo.config.overrides import from_keys
from nlvideo.config.resolve import plan_test, plan_training
from nlvideo.data.formats import data_root
from nlvideo.devices.launch import launch
from nlvideo.devices.world import World, launched_world
from nlvideo.errors import Stopped, UserError
from nlvideo.events import Listener, listening
from nlvideo.scoring import job as scoring
from nlvideo.scoring.config import TestPlan
from nlvideo.training import job as training
from nlvideo.training.config import TrainPlan

Plan = TrainPlan | TestPlan
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A finished training run or test."""

    folder: Path
    results: dict[str, Any] = field(repr=False)  # the content of its results.json


def train(
    keys: Mapping[str, Any], *, on_event: Listener | None = None, config_dir: PathLike | None = None
) -> Run:
    """Train a model and test it, as `nlvideo train` does with these keys. The same call resumes.

    Nothing is printed. `on_event` receives each `Notice`, `Progress` and `Metrics`. Ctrl-C saves
    the run and then raises `KeyboardInterrupt`. `config_dir` holds your own experiments.
    """
    with listening(on_event):
        return execute(plan_job("train", from_keys(keys), config_dir))


def test(
    keys: Mapping[str, Any], *, on_event: Listener | None = None, config_dir: PathLike | None = None
) -> Run:
    """Score a checkpoint on many clips of each video, as `nlvideo test` does with these keys."""
    with listening(on_event):
        return execute(plan_job("test", from_keys(keys), config_dir))


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it where it is imported


def plan_job(verb: Verb, overrides: list[str], config_dir: PathLike | None = None) -> Plan:
    keys = compose_keys(verb, overrides, Path(config_dir) if config_dir else None)
    hydra = keys.hydra
    if hydra and (
        hydra.sweeper.get("params") or hydra.runtime.choices["hydra/launcher"] != "basic"
    ):
        raise UserError("Ablations and launchers work through a sweep. Add -m on the command line.")
    return resolve(verb, keys)


def resolve(verb: Verb, keys: Keys) -> Plan:
    return (plan_training if verb == "train" else plan_test)(keys.typed, keys.preset)


def execute(plan: Plan) -> Run:
    """Run a plan on as many processes as it asks for."""
    data_root(plan.config.data)
    if not plan.config.run.dir:
        with new_folder() as folder:
            return execute(in_folder(plan, folder))
    if isinstance(plan, TrainPlan):
        work = partial(training.train, plan)
        useful = plan.config.train.batch_size // plan.config.train.micro_batch
    else:
        work, useful = partial(scoring.test, plan), sys.maxsize
    folder = plan.config.run.folder
    try:
        return Run(folder, launch(work, plan.config.run.devices, useful))
    except Stopped as stop:
        raise Stopped(stop.signal_number, folder) from None


def in_folder(plan: Plan, folder: Path) -> Plan:
    config: Any = replace(plan.config, run=replace(plan.config.run, dir=str(folder)))
    return replace(plan, config=config)


@contextmanager
def new_folder() -> Iterator[Path]:
    """A folder under `runs/` that no other job has. It is removed again if nothing is put in it."""

    def reserve() -> Path:
        folder = Path("runs", f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{os.urandom(2).hex()}")
        folder.mkdir(parents=True)
        return folder

    had_runs = Path("runs").exists()
    folder = (launched_world() or World()).on_main(reserve)
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir()
            if not had_runs:
                folder.parent.rmdir()
