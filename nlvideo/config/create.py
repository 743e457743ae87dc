"""A model by name, for a program of the user's own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nlvideo.config.resolve import plan_training
from nlvideo.errors import require_range
from nlvideo.models.classifier import Classifier
from nlvideo.models.start import start_model
from nlvideo.plain import as_plain


def create_model(
    name: str,
    num_classes: int = 400,
    nl_at: str | Sequence[str] = "none",
    *,
    stem: str | None = None,
    init: Any = "scratch",
    **block_options: Any,
) -> Classifier:
    """The network that `train` would start from with these keys, by default with random weights.

    The blocks' keys take the prefix `nl_`, as in `nl_f="gaussian"`.
    """
    require_range("num_classes", num_classes, 1)
    keys = {f"nl.{key.removeprefix('nl_')}": value for key, value in block_options.items()}
    keys |= {"model": name, "nl.at": nl_at, "init": init} | ({"stem": stem} if stem else {})
    plan = plan_training(as_plain(keys), {})
    return start_model(replace(plan.spec, classes=tuple(map(str, range(num_classes)))), plan.start)
