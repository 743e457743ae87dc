"""Read other frameworks' checkpoint files without running any of their code."""

import codecs
import pickle
import re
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
# Training files keep their logs and arguments as these; nothing of them is needed.
_IGNORED = (
    "mmengine.logging.history_buffer.HistoryBuffer",
    "mmengine.logging.message_hub.MessageHub",
    "argparse.Namespace",
    "pathlib.PosixPath",
    "builtins.getattr",
    *_NUMPY,
)
_WRAPPERS = "blobs", "model_state", "state_dict", "model_state_dict", "model", "module", "net"
# What DDP, Lightning and torch.compile put before a tensor's name.
_PREFIXES = re.compile(r"^((module|model|net|network|_orig_mod)\.)+|(?<=\.)_orig_mod\.")


class Checkpoint(NamedTuple):
    tensors: dict[str, torch.Tensor]
    config: object  # text or a mapping, if the file has one


class _Inert:
    """Takes the place of a class or function, and does nothing with its arguments."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _PLAIN:
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name} is refused")
        return _PLAIN[f"{module}.{name}"]


def read_checkpoint(path: Path) -> Checkpoint:
    require_path("The checkpoint", path)
    with path.open("rb") as file:
        start = file.read(9)
    try:
        content = _load(path, start)
    except Exception as error:  # a damaged pickle can raise anything, and none of it is our logic
        if refused := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise UserError(
                f"{path} holds an object of the type {refused[1]}. Such objects are never loaded, "
                "since that could run code. Save its state dict alone, and name that file."
            ) from None
        raise UserError(f"{path} is damaged, or is no checkpoint. Download it again.") from None
    state, config = content, None
    if isinstance(content, Mapping):
        meta = content.get("meta")
        holder = meta if isinstance(meta, Mapping) else content
        config = holder.get("cfg") or holder.get("config")
    for _ in range(3):  # wrappers may be nested
        if isinstance(state, Mapping):
            state = next((state[k] for k in _WRAPPERS if isinstance(state.get(k), Mapping)), state)
    tensors = {
        _PREFIXES.sub("", str(key)): torch.as_tensor(value)
        for key, value in (state.items() if isinstance(state, Mapping) else ())
        if isinstance(value, torch.Tensor)
        or (isinstance(value, np.ndarray) and value.dtype.kind == "f")
    }
    if not tensors:
        raise UserError(f"{path} holds no weights. Name a model's checkpoint.")
    return Checkpoint(tensors, config)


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
