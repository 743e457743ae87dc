"""Read other frameworks' checkpoint files without running any of their code."""

import codecs
import pickle
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy._core import multiarray
from safetensors.torch import load as load_safetensors

from nlvideo.errors import UserError, require_path

_TORCH_MAGIC = (b"PK", b"\x80\x02\x8a\x0a")  # the zip format, and the one before it
_NUMPY = {
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
    **{
        f"numpy.{core}.multiarray.{name}": getattr(multiarray, name)
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    },
}
_PLAIN = {**_NUMPY, "_codecs.encode": codecs.encode, "collections.OrderedDict": OrderedDict}
# mmengine's training files keep their logs as these; nothing of them is needed.
_IGNORED = ("mmengine.logging.history_buffer.HistoryBuffer", "builtins.getattr", *_NUMPY)


class Checkpoint(NamedTuple):
    tensors: dict[str, torch.Tensor]
    config: str  # as text, if the file has one


class _Inert:
    """Takes the place of a class or function, and does nothing with its arguments."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _PLAIN:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return _PLAIN[f"{module}.{name}"]


def read_checkpoint(path: Path) -> Checkpoint:
    require_path("The checkpoint", path)
    with path.open("rb") as file:
        start = file.read(9)
    try:
        content = _load(path, start)
    except Exception:  # a damaged pickle can raise anything, and none of our logic runs in there
        raise UserError(
            f"{path} is damaged, or holds objects other than weights, which are never loaded. "
            "Download it again, or save only its state dict."
        ) from None
    state, config = content, ""
    if isinstance(content, Mapping):
        containers = ("blobs", "model_state", "state_dict")
        state = next((content[key] for key in containers if key in content), content)
        meta = content.get("meta")
        config = (meta if isinstance(meta, Mapping) else content).get("cfg", "")
    tensors = {
        str(key).removeprefix("module."): torch.as_tensor(value)
        for key, value in (state.items() if isinstance(state, Mapping) else ())
        if isinstance(value, torch.Tensor)
        or (isinstance(value, np.ndarray) and value.dtype.kind == "f")
    }
    if not tensors:
        raise UserError(f"{path} holds no weights. Name a model's checkpoint.")
    return Checkpoint(tensors, config if isinstance(config, str) else "")


def _load(path: Path, start: bytes) -> object:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if start.startswith(_TORCH_MAGIC):
            stand_ins = [(type("Inert", (_Inert,), {}), name) for name in _IGNORED]
            with torch.serialization.safe_globals(list(stand_ins)):
                return torch.load(path, map_location="cpu", weights_only=True)
        if start.endswith(b"\0{"):
            return load_safetensors(path.read_bytes())
        with path.open("rb") as file:
            return _ArrayUnpickler(file, encoding="latin1").load()  # written by Python 2
