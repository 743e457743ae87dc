"""The verbs that work on a data set, and need no model."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from nlvideo.cli import console
from nlvideo.cli.verbs.arguments import Json

if TYPE_CHECKING:
    from nlvideo.data.config import DataConfig

Workers = Annotated[int | None, Option(min=1, max=1024, help="Processes; by default one per core.")]
DataFormat = Annotated[str, Option("--data", help="The data's format, as in `train data=list`.")]
DataKeys = Annotated[list[str] | None, Argument(metavar="[data.KEY=VALUE]...", show_default=False)]


def check(
    root: Annotated[Path, Argument(help="The data set's folder.")],
    keys: DataKeys = None,
    data: DataFormat = "folder",
    as_json: Json = False,
    workers: Workers = None,
) -> None:
    """Decode every video, and report what is wrong with a data set."""
    from nlvideo.cli.findings import show_findings
    from nlvideo.data import check

    found = check.check(_data_config(root, data, keys or []), workers)
    if as_json:
        print(json.dumps(asdict(found), indent=2))
    else:
        show_findings(found)
    raise Exit(0 if found.ok else 1)


def prepare(
    source: Annotated[Path, Argument(help="The data set's folder, which is only read.")],
    target: Annotated[Path, Argument(help="The folder for the copy.")],
    keys: DataKeys = None,
    data: DataFormat = "folder",
    short_side: Annotated[int, Option(help="In pixels. Smaller videos keep their size.")] = 256,
    workers: Workers = None,
) -> None:
    """Copy a data set into MP4 files that decode several times faster."""
    from nlvideo.data import prepare
    from nlvideo.data.formats import data_root, read_dataset

    config = _data_config(source, data, keys or [])
    if config.format == "list":
        prepare.require_self_contained(read_dataset(config))
    done = prepare.prepare(data_root(config), target, short_side, config.fps, workers)
    for name, cause in done.failed.items():
        console.say(f"Failed: {name}: {cause}.")
    counts = f"{done.written:,} written, {done.kept:,} already there, {len(done.failed):,} failed"
    console.say(f"{target}: {counts}.")
    raise Exit(1 if done.failed else 0)


def _data_config(root: Path, kind: str, keys: list[str]) -> "DataConfig":
    from nlvideo.config.overrides import from_arguments, values_of
    from nlvideo.data.config import DataConfig
    from nlvideo.plain import from_plain

    typed = {key.removeprefix("data."): v for key, v in values_of(from_arguments(keys)).items()}
    kind = typed.pop("data", kind)
    return from_plain(DataConfig, {"format": kind, **typed, "root": str(root)}, "data")
