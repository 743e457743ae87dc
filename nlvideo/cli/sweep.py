"""Run a sweep's jobs, here or on a cluster, and count how they end."""

import shlex
import traceback
from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Literal

from nlvideo import api
from nlvideo.cli import cluster, console, jobs
from nlvideo.config.compose import Keys, Verb
from nlvideo.config.sweeps import expand
from nlvideo.data.formats import data_root
from nlvideo.devices.memory import OutOfMemory
from nlvideo.devices.world import World, launched_world
from nlvideo.errors import UserError, first_few
from nlvideo.events import Event, Notice, listening
from nlvideo.files import FolderBusy
from nlvideo.plain import flatten, to_plain
from nlvideo.runs import folder

Ending = Literal["finished", "failed", "busy"]


def run_sweep(verb: Verb, overrides: list[str], config_dir: Path | None) -> None:
    sweep = expand(verb, overrides, config_dir)
    launcher = cluster.launcher_of(sweep.hydra)
    world = launched_world() or World()
    plans = _plan_all(verb, sweep.jobs)
    typed = next(iter(plans.values())).config.run
    with nullcontext(typed.folder) if typed.dir else api.new_folder() as root:
        world.on_main(lambda: _lay_out(root, plans))
        if world.is_main and not typed.dir:
            console.note(jobs.resume_hint(root))
        tasks = [partial(_run, name, api.in_folder(plans[name], root / name)) for name in plans]
        endings = (
            cluster.submit(tasks, launcher, sweep.hydra, root) if launcher else [t() for t in tasks]
        )
    if world.is_main:
        _conclude(root, dict(zip(plans, endings, strict=True)))


def _plan_all(verb: Verb, all_keys: dict[str, Keys]) -> dict[str, api.Plan]:
    said: set[Event] = set()

    def show_each_notice_once(event: Event) -> None:
        if jobs.is_main() and not (isinstance(event, Notice) and event in said):
            display(event)
        if isinstance(event, Notice):
            said.add(event)

    with console.showing_events() as display, listening(show_each_notice_once):
        plans = {name: api.resolve(verb, keys) for name, keys in all_keys.items()}
    for plan in plans.values():
        data_root(plan.config.data)
    return plans


def _lay_out(root: Path, plans: dict[str, api.Plan]) -> None:
    if folder.is_run(root):
        raise UserError(f"{root} holds a single run. Choose another run.dir for the sweep.")
    for name, plan in plans.items():
        folder.plan_job(root / name, flatten(to_plain(plan.config)))


def _run(name: str, plan: api.Plan) -> Ending:
    world = launched_world()
    if jobs.is_main():
        console.note(f"Job {name}", "bold")
    try:
        jobs.run_job(plan)
    except Exception as error:
        if jobs.is_main():
            folder.note_refusal(plan.config.run.folder, error)
        all_ranks_know = isinstance(error, UserError) and not isinstance(error, OutOfMemory)
        if world and not all_ranks_know:
            raise  # the ranks are out of step, and cannot start another job
        if not isinstance(error, UserError | OSError):
            traceback.print_exc()
        elif jobs.is_main():
            console.complain(error)
        return "busy" if isinstance(error, FolderBusy) else "failed"
    return "finished"


def _conclude(root: Path, endings: dict[str, Ending]) -> None:
    names: dict[Ending, list[str]] = defaultdict(list)
    for name, ending in endings.items():
        finished_since = ending == "busy" and folder.is_finished(root / name)
        names["finished" if finished_since else ending].append(name)
    report = shlex.join(["nlvideo", "report", str(root)])
    console.note(f"{len(names['finished'])} of {len(endings)} jobs finished. Compare: {report}")
    if names["busy"]:
        console.note(f"Another command is still running these jobs: {first_few(names['busy'])}.")
    if names["failed"]:
        failed = first_few(names["failed"])
        raise UserError(f"These jobs failed: {failed}. The same command retries only them.")
