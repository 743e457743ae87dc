"""The weights file: safetensors, with the model's description in its header."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from nlvideo.errors import UserError, first_line, require_choice
from nlvideo.files import replacing
from nlvideo.models import backbones  # noqa: F401 (it registers the families)
from nlvideo.models.backbone import FAMILIES
from nlvideo.models.build import build_blank
from nlvideo.models.classifier import Classifier
from nlvideo.models.spec import ModelSpec
from nlvideo.models.tensors import Tensors, require_fit
from nlvideo.nn.block import tensors_from_version_1
from nlvideo.nn.pairwise.base import FUNCTIONS
from nlvideo.plain import from_plain, to_plain

FORMAT = 2
_MAX_RECORD = 80_000_000  # characters; safetensors allows its header 100 MB


def save_model(model: Classifier, path: str | os.PathLike[str]) -> None:
    """Write one self-contained file, which `load_model`, `predict` and `init=` all take."""
    tensors = {key: value.cpu().contiguous() for key, value in model.state_dict().items()}
    spec = to_plain(model.spec)
    spec["backbone"]["family"] = model.spec.backbone.family
    header = {"nlvideo_format": str(FORMAT), "spec": json.dumps(spec)}
    if model.trained_on and len(model.trained_on) < _MAX_RECORD:
        header["trained_on"] = model.trained_on
    with replacing(Path(path)) as partial:
        mode = partial.stat().st_mode
        try:
            save_file(tensors, partial, header)
        except SafetensorError as error:
            raise UserError(
                f"Cannot write {path} ({first_line(error)}). Free some space."
            ) from None
        partial.chmod(mode)  # safetensors leaves it readable by its owner alone


def is_ours(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return "nlvideo_format" in (file.metadata() or {})
    except SafetensorError:
        return False


def read_spec(path: Path) -> ModelSpec:
    header = _header(path)
    try:
        plain = json.loads(header["spec"])
        if header["nlvideo_format"] == "1":
            plain = _spec_from_version_1(plain)
        family = plain["backbone"].pop("family")
        require_choice("family", family, FAMILIES)
        spec = from_plain(
            ModelSpec, plain | {"backbone": from_plain(FAMILIES[family], plain["backbone"])}
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"The header of {path} is damaged ({error}). Copy it again.") from None
    return spec


def read_trained_on(path: Path) -> str | None:
    """Which footage the weights were trained on, if the file says."""
    return _header(path).get("trained_on")


def read_tensors(path: Path) -> Tensors:
    with _opened(path) as file:
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
    return tensors_from_version_1(tensors)


def require_functions(spec: ModelSpec, path: Path) -> None:
    for block in spec.blocks.values():
        if block.f not in FUNCTIONS:
            raise UserError(
                f"{path} uses the pairwise function {block.f}, which is not built in. Name the "
                "file that defines it with --plugin FILE.py or, in Python, import that file first."
            )


def load_weights(path: Path) -> Classifier:
    require_functions(spec := read_spec(path), path)
    model = assemble(spec, read_tensors(path), path)
    model.trained_on = read_trained_on(path)
    return model


def assemble(spec: ModelSpec, tensors: Tensors, source: Path) -> Classifier:
    """The model of `spec` in evaluation mode, holding exactly `tensors`."""
    model = build_blank(spec)
    require_fit(model.state_dict(), tensors, f"{source} does not fit {spec.name}")
    model.load_state_dict(tensors, strict=False)
    return model.eval()


def _header(path: Path) -> dict[str, str]:
    with _opened(path) as file:
        header = file.metadata() or {}
    if "nlvideo_format" not in header:
        raise UserError(f"{path} was not written by nlvideo. Convert it with `nlvideo import`.")
    if header["nlvideo_format"] not in map(str, range(1, FORMAT + 1)):
        raise UserError(
            f"{path} has format {header['nlvideo_format']}, and this release reads up to {FORMAT}. "
            "Upgrade nlvideo."
        )
    return header


def _spec_from_version_1(plain: dict[str, Any]) -> dict[str, Any]:
    """It had a name and an `architecture`, which was null for pytorchvideo's networks."""
    name = plain.pop("name")
    architecture = plain.pop("architecture")
    family = "resnet" if architecture else "pytorchvideo"
    return plain | {"backbone": {"family": family, "name": name, **(architecture or {})}}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except SafetensorError:
        raise UserError(
            f"{path} is not a whole weights file. Name a run's folder or its model.safetensors; "
            "convert other frameworks' checkpoints with `nlvideo import`."
        ) from None
