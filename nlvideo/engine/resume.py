"""All the state of a training run, as tensors and plain values."""

import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from nlvideo.engine.step import Learner
from nlvideo.errors import UserError
from nlvideo.files import replacing

FORMAT = 1


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0  # updates made
    validated: int = 0  # the step of the last validation
    best: float = -1.0
    failed: dict[str, str] = field(default_factory=dict)  # causes, by training video
    failed_held_out: dict[str, str] = field(default_factory=dict)
    unlogged: list[list[float]] = field(default_factory=list)  # each step's summed loss and hits
    non_finite: int = 0  # steps in a row
    seconds: float = 0.0  # spent on steps
    log_size: int = 0


def save_state(path: Path, learner: Learner, position: Position) -> None:
    state = {
        "format": FORMAT,
        "model": learner.model.state_dict(),
        "optimizer": learner.optimizer.state_dict(),
        "scaler": learner.scaler.state_dict(),
        "position": vars(position),
    }
    # In memory first: torch reports a full disk as a vague RuntimeError.
    torch.save(state, buffer := io.BytesIO())
    with replacing(path) as partial:
        partial.write_bytes(buffer.getbuffer())


def read_state(path: Path) -> dict[str, Any]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, pickle.UnpicklingError, EOFError, OSError, ValueError):
        raise UserError(
            f"{path} is damaged or unreadable. Restore it, or delete it to train from the start."
        ) from None
    if not isinstance(state, dict) or state.get("format") != FORMAT:
        raise UserError(f"{path} was not written by this release. Upgrade nlvideo.")
    return state


def restore(learner: Learner, state: dict[str, Any]) -> Position:
    learner.model.load_state_dict(state["model"])
    learner.optimizer.load_state_dict(state["optimizer"])
    if state["scaler"]:  # empty unless the run was in fp16
        learner.scaler.load_state_dict(state["scaler"])
    return Position(**state["position"])
