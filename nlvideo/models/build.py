"""From a name and a placement to a network."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from nlvideo.errors import UserError, require_choice, require_range
from nlvideo.models.architectures import (
    ARCHITECTURES,
    PYTORCHVIDEO,
    STEMS,
    Architecture,
    StemName,
    find_sites,
)
from nlvideo.models.classifier import Classifier
from nlvideo.models.hub import HubNetwork
from nlvideo.models.resnet import ResNet
from nlvideo.models.spec import ModelSpec
from nlvideo.nn.block import BlockOptions


def create_model(
    name: str,
    num_classes: int = 400,
    nl_at: str | Sequence[str] = "none",
    *,
    stem: StemName | None = None,
    **block_options: Any,
) -> Classifier:
    """A network with random weights. Block options take the prefix `nl_`, as in `nl_f`."""
    require_range("num_classes", num_classes, 1)
    architecture = with_stem(name, find_architecture(name), stem)
    options = BlockOptions(**{key.removeprefix("nl_"): v for key, v in block_options.items()})
    blocks = dict.fromkeys(find_sites(name, architecture, nl_at), options)
    classes = tuple(map(str, range(num_classes)))
    return build(ModelSpec(name=name, architecture=architecture, blocks=blocks, classes=classes))


def find_architecture(name: str) -> Architecture | None:
    require_choice("model", name, [*ARCHITECTURES, *PYTORCHVIDEO])
    return ARCHITECTURES.get(name)


def with_stem(name: str, row: Architecture | None, stem: StemName | None) -> Architecture | None:
    if stem is None:
        return row
    require_choice("stem", stem, STEMS)
    if row is None:
        raise UserError(f"stem={stem} does not apply to {name}, which has its own. Use stem=null.")
    return replace(row, stem=stem)


def build(spec: ModelSpec) -> Classifier:
    if spec.architecture is None:
        require_choice("model", spec.name, PYTORCHVIDEO)
    model = ResNet(spec, spec.architecture) if spec.architecture else HubNetwork(spec)
    return model.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
