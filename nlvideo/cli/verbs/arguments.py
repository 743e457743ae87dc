"""The arguments that several verbs take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nlvideo.errors import UserError

Checkpoint = Annotated[str, Argument(help="A run's folder, a weights file or a published name.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def require_suffix(path: Path | None, *suffixes: str) -> None:
    if path and path.suffix.lower() not in suffixes:
        raise UserError(f"{path} has the wrong ending. Use {' or '.join(suffixes)}.")


def require_other_file(output: Path, source: Path, what: str) -> None:
    if output.exists() and source.exists() and output.samefile(source):
        raise UserError(f"-o {output} would overwrite the {what}. Choose another name.")
