"""The program: its options, its list of verbs, and how it ends."""

import os
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import nlvideo
from nlvideo.cli import console
from nlvideo.cli.verbs import data, models, runs
from nlvideo.errors import UserError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_VERBS: list[Callable[..., None]] = [
    *(runs.demo, runs.train, runs.test, runs.report),
    *(models.predict, models.attend, models.export),
    *(data.check, data.prepare, models.import_, models.fetch, runs.store),
]
for _verb in _VERBS:
    app.command(_verb.__name__.rstrip("_"))(_verb)


@app.callback(invoke_without_command=True)
def options(
    plugin: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE.py", help="Run this file first, to define your own pairwise function."
        ),
    ] = None,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """Train, test and ship video classifiers with non-local blocks. Start with `nlvideo demo`."""
    if version:
        print(f"nlvideo {nlvideo.__version__}")
        raise typer.Exit
    for path in plugin or ():
        from nlvideo.devices.plugins import load_plugin

        load_plugin(path)


def main() -> None:
    try:
        with console.showing_events():
            app(prog_name="nlvideo")
    except SystemExit:
        if _is_one_of_several_ranks():  # it succeeded, or all ranks agreed to stop
            sys.modules["torch.distributed"].destroy_process_group()
        raise
    except (UserError, OSError) as error:
        if os.environ.get("LOCAL_RANK", "0") != "0":
            time.sleep(3)  # the first rank has the same to say, and its exit ends this one
        console.complain(error)
        _fail()
    except Exception:
        if not _is_one_of_several_ranks():
            raise
        traceback.print_exc()
        _fail()


def _fail() -> None:
    if _is_one_of_several_ranks():
        # An orderly exit would wait for the other ranks, which may be waiting for this one.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)
    sys.exit(1)


def _is_one_of_several_ranks() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())
