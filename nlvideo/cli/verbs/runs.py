"""The verbs that make runs and compare them."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from nlvideo.cli import console
from nlvideo.errors import first_few, require_choice

Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", show_default=False)]
Multirun = Annotated[bool, Option("-m", "--multirun", help="Sweep over values, as in seed=0,1,2.")]
Show = Annotated[str | None, Option("--cfg", metavar="job", help="Print every key, and exit.")]
Resolve = Annotated[bool, Option("--resolve", hidden=True)]  # Hydra's flag; keys always are
ConfigDir = Annotated[Path | None, Option(help="A folder with your own experiment/NAME.yaml.")]


def demo(
    folder: Annotated[Path, Argument(help="Where to put its videos and runs.")] = Path("runs/demo"),
    seed: int = 0,
) -> None:
    """Train tiny networks with and without a block. It needs no data."""
    from nlvideo.cli.demo import run_demo

    run_demo(folder, seed)


def train(
    overrides: Overrides = None,
    multirun: Multirun = False,
    cfg: Show = None,
    resolve: Resolve = False,
    config_dir: ConfigDir = None,
) -> None:
    """Train a model on a data set, and then test it. The same command resumes a stopped run.

    \b
    nlvideo train experiment=transfer data.root=videos/ run.dir=runs/mine
    nlvideo train -m data.root=videos/ nl.f=gaussian,dot_product nl.at=res3,res4
    """
    _configured("train", overrides or [], multirun, cfg, config_dir)


def test(
    overrides: Overrides = None,
    multirun: Multirun = False,
    cfg: Show = None,
    resolve: Resolve = False,
    config_dir: ConfigDir = None,
) -> None:
    """Score a checkpoint on several clips of each video.

    \b
    nlvideo test checkpoint=runs/mine data.root=other/ test.crops=3
    """
    _configured("test", overrides or [], multirun, cfg, config_dir)


def report(
    folders: Annotated[list[Path], Argument(help="Runs, or folders of them.")],
    output: Annotated[
        Path | None, Option("-o", "--output", help="The folder to write to; by default the first.")
    ] = None,
) -> None:
    """Compare runs, or judge one. It writes a web page, and tables as CSV, Markdown and LaTeX."""
    from nlvideo.analysis import tables
    from nlvideo.analysis.comparison import collect
    from nlvideo.analysis.report import write_report

    comparison = collect(folders)
    console.table(*tables.as_text(comparison))
    for run in comparison.runs:
        if not run.results:
            cause = f": {run.error.splitlines()[-1]}" if run.error else ""
            console.say(f"{run.state}: {run.path}{cause}")
    console.say(comparison.caption)
    console.note(f"Wrote {first_few(write_report(comparison, output or folders[0]))}.")


def store(
    clear: Annotated[bool, Option("--clear", help="Empty it. No result depends on it.")] = False,
) -> None:
    """Show or empty the store of activations that train.views fills."""
    from nlvideo.data import store

    if clear:
        store.clear()
    usage = store.usage()
    console.say(
        f"{store.store_folder()} holds {sum(found.clips for found in usage):,} clips, which take "
        f"{sum(found.bytes for found in usage) / 2**20:,.1f} MiB. Its limit, NLVIDEO_STORE_GIB, is "
        f"{store.limit_bytes() / 2**30:g} GiB."
    )


def _configured(
    verb: Literal["train", "test"],
    arguments: list[str],
    sweep: bool,
    cfg: str | None,
    config_dir: Path | None,
) -> None:
    from nlvideo.cli.jobs import run_command
    from nlvideo.cli.sweep import run_sweep
    from nlvideo.config.overrides import from_arguments

    overrides = from_arguments(arguments, sweep=sweep)
    require_choice("--cfg", cfg or "job", ["job"])
    if sweep and not cfg:
        run_sweep(verb, overrides, config_dir)
    else:
        run_command(verb, overrides, config_dir, show=cfg is not None)
