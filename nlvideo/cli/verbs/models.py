"""The verbs that use a trained model, or fetch and convert one."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

from nlvideo.cli import console
from nlvideo.cli.verbs.arguments import Checkpoint, Json, require_other_file, require_suffix
from nlvideo.errors import UserError, require_range
from nlvideo.files import opens_with, require_ours

_NAME_ONE = "Name the file to write with -o."


def predict(
    checkpoint: Checkpoint,
    videos: Annotated[list[Path], Argument(help="Files, folders of them, or folders of frames.")],
    top: Annotated[int, Option(min=1, help="How many classes to show.")] = 5,
    as_json: Json = False,
    timeline: Annotated[
        bool, Option("--timeline", help="Score windows that are one clip long.")
    ] = False,
    step: Annotated[float | None, Option(help="The seconds between two windows' starts.")] = None,
    find: Annotated[
        str | None, Option(metavar="CLASS", help="List the times when this class occurs.")
    ] = None,
    threshold: Annotated[
        float | None, Option(help="The score that --find needs; by default 0.5.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("-o", "--output", help="Write a copy with the labels on it to this .mp4 file."),
    ] = None,
    features: Annotated[Path | None, Option(help="Save pooled features in this .npy file.")] = None,
    clips: Annotated[
        str | None, Option(metavar="N|auto", help="Clips per video; by default the checkpoint's.")
    ] = None,
    crops: Annotated[
        Literal["full", "3", "1"] | None,
        Option(help="Crops per clip; by default the checkpoint's."),
    ] = None,
    fps: Annotated[float | None, Option(help="The rate of frame folders and raw streams.")] = None,
    precision: Annotated[
        Literal["auto", "bf16", "fp16", "fp32"], Option(help="The number type.")
    ] = "auto",
) -> None:
    """Name the action in videos, or find when it occurs in a long one."""
    from nlvideo.cli.predictions import Wanted, show_predictions
    from nlvideo.scoring.predict import Predictor, find_inputs

    require_suffix(features, ".npy")
    require_suffix(output, ".mp4")
    if threshold is not None and find is None:
        raise UserError(f"--threshold {threshold} needs a class. Add --find CLASS.")
    require_range("--threshold", threshold := 0.5 if threshold is None else threshold, 0, 1)
    inputs = find_inputs(videos, fps)
    if output and len(inputs) > 1:
        raise UserError(
            f"-o {output} labels one recording, and {len(inputs):,} were named. Name one."
        )
    if output:
        require_other_file(output, Path(str(inputs[0])), "video")
    timeline = timeline or any(option is not None for option in (step, find, output))
    predictor = Predictor(
        checkpoint, timeline, step, _number_or_word(clips), _number_or_word(crops), precision
    )
    wanted = Wanted(
        top=top, as_json=as_json, find=find, threshold=threshold, features=features, labelled=output
    )
    if not show_predictions(predictor, inputs, fps, wanted):
        raise Exit(1)


def attend(
    checkpoint: Checkpoint,
    video: Annotated[Path, Argument(help="A video file, or a folder of frames.")],
    output: Annotated[
        Path | None, Option("-o", "--output", help="A .png or .mp4 file; by default attention.png.")
    ] = None,
    block: Annotated[
        str | None, Option(help="The block's place, such as res4.1; by default the last.")
    ] = None,
    query: Annotated[
        str | None,
        Option(metavar="FRAME,X,Y", help="The frame of the clip and the pixel that looks."),
    ] = None,
    queries: Annotated[int, Option(help="How many such pixels to choose, without --query.")] = 2,
    start: Annotated[
        float | None, Option(help="The clip's start in seconds; by default the middle clip.")
    ] = None,
) -> None:
    """Draw where a non-local block looks."""
    from nlvideo.analysis.attention import find_attention
    from nlvideo.analysis.attention_figure import draw_attention
    from nlvideo.figures import PNG_MARK
    from nlvideo.models.sources import load_model

    if output is None:
        require_ours(output := Path("attention.png"), opens_with(PNG_MARK), _NAME_ONE)
    require_suffix(output, ".png", ".mp4")
    require_other_file(output, video, "video")
    point = None
    if query is not None:
        if not re.fullmatch(r"\d+(, *\d+){2}", query):
            raise UserError(f"--query {query} is not three whole numbers. Write it as 3,120,80.")
        frame, x, y = map(int, query.split(","))
        point = frame, y, x
    found = find_attention(
        load_model(checkpoint), video, site=block, point=point, count=queries, start=start
    )
    draw_attention(found, output)
    console.say(f"{found.caption}. Wrote {output}.")


def export(
    checkpoint: Checkpoint,
    output: Annotated[
        Path | None, Option("-o", "--output", help="An .onnx file; by default model.onnx.")
    ] = None,
) -> None:
    """Write a model as ONNX. A script beside it runs it without PyTorch."""
    from nlvideo.analysis.export import export, is_our_export, script_of
    from nlvideo.models.sources import load_model

    if output is None:
        require_ours(output := Path("model.onnx"), is_our_export, _NAME_ONE)
    require_suffix(output, ".onnx")
    error = export(load_model(checkpoint), output)
    console.say(f"Wrote {output} and {script_of(output)}.")
    console.say(f"onnxruntime's outputs are within {error:.1e} of PyTorch's.")


def import_(
    file: Annotated[Path, Argument(help="The other framework's checkpoint.")],
    preset: Annotated[
        str, Option(help="Where it comes from, such as slowfast/i3d or caffe2/32x2.")
    ],
    output: Annotated[Path, Option("-o", "--output", help="The .safetensors file to write.")],
    f: Annotated[str | None, Option("--f", help="The blocks' pairwise function.")] = None,
    classes: Annotated[
        Path | None, Option(help="A file of class names; by default Kinetics-400's.")
    ] = None,
    frames: Annotated[
        int | None, Option(help="The frames in a clip, if not those that it states.")
    ] = None,
    stride: Annotated[
        int | None, Option(help="Their stride, if not the one that it states.")
    ] = None,
) -> None:
    """Convert a Caffe2, SlowFast, mmaction2 or pytorchvideo checkpoint."""
    from nlvideo.models.foreign.convert import convert
    from nlvideo.models.weights import save_model

    require_other_file(output, file, "checkpoint")
    model = convert(file, preset, f=f, classes=classes, frames=frames, stride=stride)
    save_model(model, output)
    console.table(("setting", "value"), model.spec.describe().items())
    console.say(f"Wrote {output}.")


def fetch(names: Annotated[list[str] | None, Argument(metavar="[NAME]...")] = None) -> None:
    """Download weights, for machines that have no network. Without a name, list the names."""
    from nlvideo.models import sources
    from nlvideo.models.foreign.published import PUBLISHED

    if not names:
        rows = [(name, "BSD-3-Clause") for name in sources.IMAGENET]
        rows += [(name, entry.licence) for name, entry in PUBLISHED.items()]
        rows += [(name, "shown when it is downloaded") for name in ("hf/OWNER/NAME", "timm/NAME")]
        console.table(("name", "licence"), rows)
    for name in names or ():
        console.say(f"{name} is in {sources.fetch(name)}")


def _number_or_word(text: str | None) -> Any:
    return int(text) if text and text.isdecimal() else text
