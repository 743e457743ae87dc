"""Put tensors into a model, and refuse any that do not fit it exactly."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from nlvideo.errors import UserError, first_few
from nlvideo.models.classifier import Classifier
from nlvideo.nn.insert import CHILD

Tensors = dict[str, Tensor]
HEAD = "head.", "standardise."  # what depends on the data's classes and statistics


def load_backbone(model: Classifier, tensors: Tensors, source: Path) -> None:
    """Everything except the blocks and the head. A 2D kernel is inflated in time."""
    wanted = _backbone(model.state_dict())
    given = _backbone(tensors)
    given = {key: _inflated(value, wanted.get(key, value)) for key, value in given.items()}
    require_fit(wanted, given, f"init={source} does not fit model={model.spec.name}")
    model.load_state_dict(given, strict=False)


def require_fit(wanted: Mapping[str, Tensor], given: Mapping[str, Tensor], problem: str) -> None:
    keys = [key for key in {**wanted, **given} if not key.endswith("num_batches_tracked")]
    shared = [key for key in keys if key in wanted and key in given]
    faults = {
        "missing": [key for key in keys if key not in given],
        "unused": [key for key in keys if key not in wanted],
        "of another shape": [key for key in shared if wanted[key].shape != given[key].shape],
    }
    found = [f"{kind}: {first_few(names, 3)}" for kind, names in faults.items() if names]
    if found:
        remedy = "Choose the model that it was trained as."
        raise UserError(f"{problem}. Tensors {'; '.join(found)}. {remedy}")


def _backbone(tensors: Tensors) -> Tensors:
    return {k: v for k, v in tensors.items() if f".{CHILD}." not in k and not k.startswith(HEAD)}


def _inflated(kernel: Tensor, target: Tensor) -> Tensor:
    """Repeat a one-frame kernel in time, divided so that a still video gives the same output."""
    if kernel.ndim == target.ndim == 5 and kernel.shape[2] == 1:
        return kernel.repeat(1, 1, target.shape[2], 1, 1) / target.shape[2]
    return kernel
