"""The verbs and their arguments. Each imports what it needs, so `--help` is instant."""

import json
import os
import re
import sys
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

import nlvideo
from nlvideo.cli import console
from nlvideo.errors import UserError, require_choice, require_path

if TYPE_CHECKING:
    from nlvideo.data.records import DataConfig
    from nlvideo.models.classifier import Classifier

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", show_default=False)]
Multirun = Annotated[bool, Option("-m", "--multirun", help="Sweep over values: key=a,b.")]
Show = Annotated[str | None, Option("--cfg", metavar="job", help="Print every key, and exit.")]
Resolve = Annotated[bool, Option("--resolve", hidden=True)]  # Hydra's flag; keys always are
ConfigDir = Annotated[Path | None, Option(help="A folder with your own experiment/NAME.yaml.")]
Checkpoint = Annotated[str, Argument(help="A run's folder, a weights file or a published name.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Workers = Annotated[int | None, Option(min=1, help="Processes; by default one a core.")]
DataFormat = Annotated[str, Option("--data", help="The format, as in `train data=...`.")]
DataKeys = Annotated[list[str] | None, Argument(metavar="[data.KEY=VALUE]...", show_default=False)]


@app.callback(invoke_without_command=True)
def options(
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """Train and test non-local video networks. Start with `nlvideo demo`."""
    if version:
        print(f"nlvideo {nlvideo.__version__}")
        raise typer.Exit


@app.command()
def demo(folder: Annotated[Path, Argument()] = Path("runs/demo"), seed: int = 0) -> None:
    """Compare tiny networks with and without a block, on synthetic videos."""
    from nlvideo.cli.demo import run_demo

    run_demo(folder, seed)


@app.command()
def train(
    overrides: Overrides = None,
    multirun: Multirun = False,
    cfg: Show = None,
    resolve: Resolve = False,
    config_dir: ConfigDir = None,
) -> None:
    """Train on a data set, then test. The same command resumes.

    \b
    nlvideo train data.root=videos/ run.dir=runs/mine
    nlvideo train experiment=small data.root=videos/
    nlvideo train -m data.root=videos/ nl.f=gaussian,dot_product nl.at=res3,res4
    """
    _configured("train", overrides or [], multirun, cfg, config_dir)


@app.command()
def test(
    overrides: Overrides = None,
    multirun: Multirun = False,
    cfg: Show = None,
    resolve: Resolve = False,
    config_dir: ConfigDir = None,
) -> None:
    """Score a checkpoint on many clips a video.

    \b
    nlvideo test checkpoint=runs/mine data.root=other/ test.crops=3
    """
    _configured("test", overrides or [], multirun, cfg, config_dir)


@app.command()
def report(
    folders: list[Path],
    output: Annotated[
        Path | None, Option("-o", "--output", help="A folder; by default the first.")
    ] = None,
) -> None:
    """Compare runs: print a table, and write report.csv and report.html."""
    from nlvideo.analysis.report import collect
    from nlvideo.analysis.report_page import write_page
    from nlvideo.files import write_csv

    found, output = collect(folders), output or folders[0]
    console.table(*found.texts())
    for run in found.problems:
        console.say(
            f"{run.state}: {run.path}" + (f": {run.error.splitlines()[-1]}" if run.error else "")
        )
    if found.protocols:
        console.say(f"Mean ± standard deviation over seeds, in %; {'; '.join(found.protocols)}.")
    write_csv(output / "report.csv", *found.numbers())
    write_page(found, output / "report.html")
    console.note(f"Wrote {output / 'report.csv'} and {output / 'report.html'}.")


@app.command()
def predict(
    checkpoint: Checkpoint,
    videos: Annotated[list[Path], Argument(help="Files, and folders of them.")],
    top: Annotated[int, Option(min=1, help="Classes to show.")] = 5,
    as_json: Json = False,
    timeline: Annotated[bool, Option("--timeline", help="Score windows one clip long.")] = False,
    step: Annotated[float | None, Option(help="Seconds between a timeline's windows.")] = None,
    features: Annotated[Path | None, Option(help="Save pooled features in this .npy file.")] = None,
    clips: Annotated[int | None, Option(min=1, help="By default the checkpoint's.")] = None,
    crops: Annotated[Literal["full", "3", "1"] | None, Option(help="Likewise.")] = None,
) -> None:
    """Name the action in videos."""
    from nlvideo.cli.predictions import show_predictions
    from nlvideo.engine.predict import find_videos, predictions
    from nlvideo.engine.world import join

    _require_suffix(features, ".npy")
    files = find_videos(videos)
    join()
    kind: Any = int(crops) if crops in ("3", "1") else crops
    found = predictions(
        _model(checkpoint), files, timeline=timeline, step=step, clips=clips, crops=kind
    )
    with closing(found):
        if not show_predictions(found, top, as_json, features):
            raise typer.Exit(1)


@app.command()
def attend(
    checkpoint: Checkpoint,
    video: Path,
    output: Annotated[Path, Option("-o", "--output", help="A .png or .mp4 file.")] = Path(
        "attention.png"
    ),
    block: Annotated[
        str | None, Option(help="As in nl.at, such as res4.1; by default the last.")
    ] = None,
    query: Annotated[
        str | None, Option(metavar="FRAME,X,Y", help="A frame of the clip, and a pixel.")
    ] = None,
    queries: Annotated[int, Option(help="How many to choose, without --query.")] = 2,
    start: Annotated[float | None, Option(help="Seconds; by default the middle clip.")] = None,
) -> None:
    """Draw where a non-local block looks."""
    from nlvideo.analysis import attention
    from nlvideo.analysis.attention_figure import draw_attention

    _require_suffix(output, ".png", ".mp4")
    if output.resolve() == video.resolve():
        raise UserError(f"-o {output} would overwrite the video. Choose another name.")
    point = None
    if query is not None:
        if not re.fullmatch(r"\d+(, *\d+){2}", query):
            raise UserError(f"--query {query} is not three whole numbers. Write it as 3,120,80.")
        frame, x, y = map(int, query.split(","))
        point = frame, y, x
    found = attention.attend(
        _model(checkpoint), video, site=block, point=point, count=queries, start=start
    )
    draw_attention(found, output)
    console.say(f"{found.caption}. Wrote {output}.")


@app.command()
def check(
    root: Path,
    keys: DataKeys = None,
    data: DataFormat = "folder",
    as_json: Json = False,
    workers: Workers = None,
) -> None:
    """Decode every video, and report what is wrong with a data set."""
    from nlvideo.cli.findings import show_findings
    from nlvideo.data import check
    from nlvideo.data.formats import read_dataset

    config = _data_config(root, data, keys or [])
    job = check.check(read_dataset(config), workers, missing_is_normal=config.format == "kinetics")
    found = console.watch(job)
    if as_json:
        print(json.dumps(asdict(found), indent=2))
    else:
        show_findings(found)
    raise typer.Exit(0 if found.ok else 1)


@app.command()
def prepare(
    source: Path,
    target: Path,
    keys: DataKeys = None,
    data: DataFormat = "folder",
    short_side: Annotated[int, Option(help="Pixels; smaller videos keep their size.")] = 256,
    workers: Workers = None,
) -> None:
    """Copy a data set into MP4 files that decode several times faster."""
    from nlvideo.data import prepare
    from nlvideo.data.formats import data_root, read_dataset

    config = _data_config(source, data, keys or [])
    if config.format == "list":
        prepare.require_self_contained(read_dataset(config))
    done = console.watch(prepare.prepare(data_root(config), target, short_side, workers))
    for name, cause in done.failed.items():
        console.say(f"Failed: {name}: {cause}.")
    counts = f"{done.written:,} written, {done.kept:,} already there, {len(done.failed):,} failed"
    console.say(f"{target}: {counts}.")
    raise typer.Exit(1 if done.failed else 0)


@app.command("import")
def import_(
    file: Path,
    preset: Annotated[
        str, Option(help="Where it comes from, such as slowfast/i3d or caffe2/32x2.")
    ],
    output: Annotated[Path, Option("-o", "--output", help="The .safetensors file to write.")],
    f: Annotated[str | None, Option("--f", help="The blocks' pairwise function.")] = None,
    classes: Annotated[
        Path | None, Option(help="Names, one a line; by default Kinetics-400's.")
    ] = None,
    frames: Annotated[int | None, Option(help="Frames in a clip, if not the preset's.")] = None,
    stride: Annotated[int | None, Option(help="Their stride, likewise.")] = None,
) -> None:
    """Convert a Caffe2, SlowFast, mmaction2 or pytorchvideo checkpoint."""
    from nlvideo.models.foreign.convert import convert
    from nlvideo.models.weights import save_weights

    if output.resolve() == file.resolve():
        raise UserError(f"-o {output} would overwrite the checkpoint. Choose another name.")
    model = convert(file, preset, f=f, classes=classes, clip=(frames, stride))
    save_weights(output, model)
    console.table(("setting", "value"), model.spec.describe().items())
    console.say(f"Wrote {output}.")


@app.command()
def fetch(names: Annotated[list[str] | None, Argument(metavar="[NAME]...")] = None) -> None:
    """Fill the weights cache, for offline nodes. Without a name, list the names."""
    from nlvideo.models import sources
    from nlvideo.models.foreign.published import PUBLISHED

    if not names:
        licences = [(name, entry.licence) for name, entry in PUBLISHED.items()]
        console.table(
            ("name", "licence"), [*((n, "BSD-3-Clause") for n in sources.IMAGENET), *licences]
        )
    for name in names or ():
        name = {"imagenet": "imagenet-r50"}.get(name, name)  # the default model's
        console.say(f"{name} is in {console.watch(sources.fetch(name))}")


@app.command()
def export(
    checkpoint: Checkpoint,
    output: Annotated[Path, Option("-o", "--output")] = Path("model.onnx"),
) -> None:
    """Write a model as ONNX, checked with onnxruntime."""
    from nlvideo.analysis import export

    _require_suffix(output, ".onnx")
    error = export.export(_model(checkpoint), output)
    console.say(f"Wrote {output}. onnxruntime's logits are within {error:.1e} of PyTorch's.")


def _configured(
    verb: Literal["train", "test"],
    arguments: list[str],
    sweep: bool,
    cfg: str | None,
    config_dir: Path | None,
) -> None:
    from nlvideo.cli.overrides import quote_paths, quoted

    overrides = quote_paths(arguments, sweep=sweep)
    require_choice("--cfg", cfg or "job", ["job"])
    if config_dir:
        require_path("--config-dir", config_dir)
        overrides.append(f"hydra.searchpath=[{quoted(f'file://{config_dir.resolve()}')}]")
    if sweep and not cfg:
        from nlvideo.cli.sweep import run_sweep

        run_sweep(verb, overrides)
    else:
        from nlvideo.cli.jobs import run_command

        run_command(verb, overrides, show=cfg is not None)


def _data_config(root: Path, kind: str, keys: list[str]) -> "DataConfig":
    from nlvideo.cli.overrides import parse, quote_paths
    from nlvideo.data.records import DataConfig
    from nlvideo.plain import from_plain

    values = {
        o.key_or_group.removeprefix("data."): o.value()
        for o in parse(quote_paths(keys, sweep=False))
    }
    kind = values.pop("data", kind)  # type: ignore[assignment]
    return from_plain(DataConfig, {**values, "format": kind, "root": str(root)}, "data")


def _model(checkpoint: str) -> "Classifier":
    from nlvideo.models.sources import locate
    from nlvideo.models.weights import load_weights

    return load_weights(console.watch(locate(checkpoint)))


def _require_suffix(path: Path | None, *suffixes: str) -> None:
    if path and path.suffix.lower() not in suffixes:
        raise UserError(f"{path} has the wrong ending. Use {' or '.join(suffixes)}.")


def main() -> None:
    try:
        app(prog_name="nlvideo")
    except (UserError, OSError) as error:
        if os.environ.get("LOCAL_RANK", "0") != "0":
            time.sleep(3)  # the first rank has the same to say, and its exit ends this one
        console.complain(error)
        sys.exit(1)
