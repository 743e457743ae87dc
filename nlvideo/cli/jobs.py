"""Run one training job or test from the command line, and show how it ends."""

import os
import shlex
import signal
import sys
import time
from pathlib import Path
from typing import Any

import yaml

from nlvideo import api
from nlvideo.cli import console
from nlvideo.config.compose import Verb
from nlvideo.data.formats import data_root
from nlvideo.errors import Stopped
from nlvideo.events import listening
from nlvideo.plain import to_plain
from nlvideo.scoring.summary import summary


def run_command(verb: Verb, overrides: list[str], config_dir: Path | None, *, show: bool) -> None:
    with listening(None if is_main() else lambda _: None):
        plan = api.plan_job(verb, overrides, config_dir)
    if show:
        print(yaml.safe_dump(to_plain(plan.config), sort_keys=False, allow_unicode=True), end="")
    elif plan.config.run.dir:
        run_job(plan)
    else:
        data_root(plan.config.data)
        with api.new_folder() as folder:
            run_job(api.in_folder(plan, folder), resume_hint(folder) if verb == "train" else "")


def run_job(plan: api.Plan, hint: str = "") -> dict[str, Any]:
    """`hint` says how to resume. It is shown once the job has accepted its input."""
    try:
        with console.showing_events(opening=hint):
            run = api.execute(plan)
    except Stopped as stop:
        if is_main():
            console.note(f"{stop} {hint or f'The same command carries on in {stop.folder}.'}")
        _let_submitit_requeue(stop.signal_number)
        raise SystemExit(128 + stop.signal_number) from None
    if is_main():
        console.say("\n".join([*summary(run.results), f"Results are in {run.folder}."]))
    return run.results


def resume_hint(folder: Path) -> str:
    arguments = [argument for argument in sys.argv[1:] if not argument.startswith("run.dir=")]
    return f"To resume: {shlex.join(['nlvideo', *arguments, f'run.dir={folder}'])}"


def is_main() -> bool:
    in_a_step = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID") if in_a_step else "0") == "0"


def _let_submitit_requeue(number: int) -> None:
    """submitit's own handler requeues the job. It was held back while the run was saved."""
    if number == signal.SIGUSR2 and callable(signal.getsignal(number)):
        signal.raise_signal(number)
        time.sleep(60)  # it returns on the other ranks, which must not end the job before rank 0
