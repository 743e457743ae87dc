"""The weights file: safetensors, with the model's spec in its header."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from nlvideo.errors import UserError, some
from nlvideo.files import replacing
from nlvideo.models.build import build
from nlvideo.models.classifier import Classifier
from nlvideo.models.spec import ModelSpec
from nlvideo.plain import from_plain, to_plain

FORMAT = 1
Tensors = dict[str, Tensor]


def save_weights(path: Path, model: Classifier) -> None:
    tensors = {key: value.cpu().contiguous() for key, value in model.state_dict().items()}
    header = {"nlvideo_format": str(FORMAT), "spec": json.dumps(to_plain(model.spec))}
    with replacing(path) as partial:
        partial.write_bytes(save(tensors, header))


def has_spec(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return "nlvideo_format" in (file.metadata() or {})
    except SafetensorError:
        return False


def read_spec(path: Path) -> ModelSpec:
    with _opened(path) as file:
        header = file.metadata() or {}
    if "nlvideo_format" not in header:
        raise UserError(f"{path} was not written by nlvideo. Convert it with `nlvideo import`.")
    if header["nlvideo_format"] != str(FORMAT):
        raise UserError(
            f"{path} has format {header['nlvideo_format']}, and this release reads {FORMAT}. "
            "Upgrade nlvideo."
        )
    try:
        return from_plain(ModelSpec, json.loads(header["spec"]))
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"The header of {path} is damaged ({error}). Copy it again.") from None


def read_tensors(path: Path) -> Tensors:
    with _opened(path) as file:
        return {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)


def load_weights(path: Path) -> Classifier:
    return assemble(read_spec(path), read_tensors(path), path)


def assemble(spec: ModelSpec, tensors: Tensors, source: Path) -> Classifier:
    """The model of `spec` in evaluation mode, holding exactly `tensors`."""
    model = build(spec)
    require_fit(model.state_dict(), tensors, f"{source} does not fit {spec.name}")
    model.load_state_dict(tensors, strict=False)
    return model.eval()


def require_fit(wanted: Mapping[str, Tensor], given: Mapping[str, Tensor], problem: str) -> None:
    keys = [key for key in {**wanted, **given} if not key.endswith("num_batches_tracked")]
    shared = [key for key in keys if key in wanted and key in given]
    faults = {
        "missing": [key for key in keys if key not in given],
        "unused": [key for key in keys if key not in wanted],
        "of another shape": [key for key in shared if wanted[key].shape != given[key].shape],
    }
    if found := "; ".join(f"{kind}: {some(names, 3)}" for kind, names in faults.items() if names):
        raise UserError(f"{problem}. Tensors {found}. Choose the model that it was trained as.")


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
