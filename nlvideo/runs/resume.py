"""The file that holds a training run's state. Each part of the run says what its own state is."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from nlvideo.errors import UserError
from nlvideo.files import replacing
from nlvideo.nn.block import tensors_from_version_1

FORMAT = 2


def write_state(path: Path, state: dict[str, Any]) -> None:
    # In memory first: torch reports a full disk as a vague RuntimeError.
    torch.save({"format": FORMAT, **state}, buffer := io.BytesIO())
    with replacing(path) as partial:
        partial.write_bytes(buffer.getvalue())


def read_state(path: Path) -> dict[str, Any]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, pickle.UnpicklingError, EOFError, OSError, ValueError):
        raise UserError(
            f"{path} is damaged or unreadable. Restore it, or delete it to train from the start."
        ) from None
    if not isinstance(state, dict) or state.get("format") not in range(1, FORMAT + 1):
        raise UserError(f"{path} was not written by this release. Upgrade nlvideo.")
    return _from_version_1(state) if state["format"] == 1 else state


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """It kept all but the learner's state in one record."""
    old = state["position"]
    return state | {
        "model": tensors_from_version_1(state["model"]),
        "position": {"step": old["step"], "validated": old["validated"]},
        "validation": {"best": old["best"], "epoch": None},
        "meter": {
            "unlogged": old["unlogged"],
            "seconds": old["seconds"],
            "skipped": 0,
            "in_a_row": 0,
        },
        "unreadable": {
            "training": old["failed"],
            "named": [*old["failed"], *old["failed_held_out"]],
        },
        "log": {"size": old["log_size"], "step": old["step"]},
    }
