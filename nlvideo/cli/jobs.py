"""Run one training or test job, on as many processes as it asks for, and show how it ends."""

import os
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml

from nlvideo.cli import console
from nlvideo.cli.config import Plan, Verb, composed, composing, make_plan, require_data
from nlvideo.engine import folder
from nlvideo.engine.config import TrainConfig
from nlvideo.engine.launch import launch
from nlvideo.engine.test import test
from nlvideo.engine.train import train
from nlvideo.engine.world import World, launched_world
from nlvideo.errors import Stopped, UserError
from nlvideo.plain import to_plain

_SCORES = {"top1": "top-1", "top5": "top-5", "mean_class_accuracy": "class mean", "map": "mAP"}


def plan_job(verb: Verb, overrides: list[str]) -> Plan:
    with composing():
        composition = composed(verb, overrides)
    hydra = composition.hydra
    if hydra.sweeper.get("params") or hydra.runtime.choices["hydra/launcher"] != "basic":
        raise UserError("Ablations and launchers work through a sweep. Add -m.")
    return make_plan(verb, composition, overrides)


def run_command(verb: Verb, overrides: list[str], *, show: bool) -> None:
    plan = plan_job(verb, overrides)
    if show:
        print(yaml.safe_dump(to_plain(plan.config), sort_keys=False, allow_unicode=True), end="")
        return
    require_data(plan)
    if plan.config.run.dir:
        run_job(plan)
        return
    with new_folder() as here:
        run_job(in_folder(plan, here), resume_hint(here) if verb == "train" else "")


def run_job(plan: Plan, hint: str = "") -> dict[str, Any]:
    config, useful = plan.config, sys.maxsize
    if isinstance(config, TrainConfig):
        useful = config.train.batch_size // config.train.micro_batch
    try:
        return launch(partial(_work, plan, hint), config.run.devices, useful)
    except Stopped as stop:
        if is_main():
            name = signal.Signals(stop.signal_number).name
            advice = hint or f"The same command carries on in {config.run.folder}."
            console.note(f"Stopped by {name}. {advice}")
        _let_submitit_requeue(stop.signal_number)
        # Not an Exception, which a sweep would note before starting its next job.
        raise SystemExit(128 + stop.signal_number) from None


def in_folder(plan: Plan, here: Path) -> Plan:
    run = replace(plan.config.run, dir=str(here))
    return replace(plan, config=replace(plan.config, run=run))


@contextmanager
def new_folder() -> Iterator[Path]:
    """A folder under `runs/` that no other job has, removed again if nothing is put in it."""

    def reserve() -> Path:
        stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
        here = Path("runs", f"{stamp}_{os.urandom(2).hex()}")
        here.mkdir(parents=True)
        return here

    here = (launched_world() or World()).on_main(reserve)
    try:
        yield here
    finally:
        with suppress(OSError):
            os.removedirs(here)


def resume_hint(here: Path) -> str:
    arguments = [argument for argument in sys.argv[1:] if not argument.startswith("run.dir=")]
    return f"To resume: {shlex.join(['nlvideo', *arguments, f'run.dir={here}'])}"


def is_main() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _work(plan: Plan, hint: str, world: World) -> dict[str, Any]:
    config, here = plan.config, plan.config.run.folder
    job = (
        train(config, plan.start, world) if isinstance(config, TrainConfig) else test(config, world)
    )
    try:
        outcome = console.watch(job, quiet=not world.is_main, opening=hint)
    except torch.OutOfMemoryError:
        raise UserError(
            "The GPU ran out of memory. Lower train.micro_batch, or set train.checkpointing=true."
        ) from None
    if world.is_main:
        if outcome.confusion is not None:
            from nlvideo.analysis.figures import draw_confusion  # matplotlib is slow to import

            draw_confusion(outcome.confusion, outcome.classes, here / folder.CONFUSION)
        console.say(f"{_summary(outcome.results)}\nResults are in {here}.")
    return outcome.results


def _summary(results: dict[str, Any]) -> str:
    scores = ", ".join(f"{title} {results[k]:.1f}%" for k, title in _SCORES.items() if k in results)
    videos = results["videos"]
    failed = f", of which {videos['failed']:,} failed" if videos["failed"] else ""
    return (
        f"{scores} on {videos['listed']:,} videos ({results['split']['name']}){failed}; "
        f"{results['protocol']['description']}."
    )


def _let_submitit_requeue(number: int) -> None:
    """submitit's own handler requeues the job. It was held back while the run was saved."""
    if number == signal.SIGUSR2 and callable(signal.getsignal(number)):
        signal.raise_signal(number)
        time.sleep(60)  # it returns on the other ranks, which must not end the job before rank 0
