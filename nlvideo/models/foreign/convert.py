"""From another code base's checkpoint to a model: read from the tensors what they can tell."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from nlvideo.class_file import read_class_file
from nlvideo.clips import Clip, Views
from nlvideo.errors import UserError, require_choice
from nlvideo.models.backbones import find_backbone
from nlvideo.models.backbones.resnet import RESNETS, STAGES, ResNet
from nlvideo.models.classifier import Classifier
from nlvideo.models.foreign import names
from nlvideo.models.foreign.files import read_checkpoint
from nlvideo.models.foreign.presets import PRESETS, Preset
from nlvideo.models.foreign.stored_config import Stored, read_stored
from nlvideo.models.spec import ModelSpec
from nlvideo.models.tensors import Tensors
from nlvideo.models.weights import assemble
from nlvideo.nn.block import BlockOptions
from nlvideo.nn.pairwise.base import find_function
from nlvideo.plain import as_plain, from_plain, to_plain

# The class names of Kinetics-400 (Kay et al., 2017), sorted.
KINETICS_CLASSES = Path(__file__).with_name("kinetics400.txt")


def convert(
    path: Path,
    preset_name: str,
    *,
    f: str | None = None,
    classes: Path | None = None,
    frames: int | None = None,
    stride: int | None = None,
) -> Classifier:
    """`f`, `frames` and `stride` override the stored settings, which override the preset."""
    require_choice("--preset", preset_name, PRESETS)
    if f is not None:
        find_function(f, "--f")
    original, config = read_checkpoint(path)
    stored = read_stored(config, path)
    stored.clip |= {k: v for k, v in {"frames": frames, "stride": stride}.items() if v is not None}
    preset = _with_stored(PRESETS[preset_name], stored)
    blocks = {}
    if preset.model:
        backbone = find_backbone(preset.model)
        tensors = backbone.adopt(original, path)
    else:
        tensors = names.rename(original, _rules(original, preset_name, path), path)
        _fill_gaps(tensors, mmaction2=preset_name.startswith("mmaction2"))
        backbone = _resnet(tensors, preset, path)
        _require_kind(backbone, preset_name, path)
        if any(key.endswith("non_local_block.g.conv.weight") for key in original):
            preset = replace(preset, block=replace(preset.block, pool="none"))
        sites = {key.partition(".non_local.")[0] for key in tensors}
        blocks = {s: _block(tensors, s, preset, f) for s in backbone.layers if s in sites}
    if stored.bgr:  # taking blue first is the same as having the first kernel's inputs reversed
        first = next(key for key, tensor in tensors.items() if tensor.shape[1:2] == (3,))
        tensors[first] = tensors[first].flip(1)
    spec = ModelSpec(
        backbone=backbone,
        blocks=blocks,
        classes=_classes(len(_tensor(tensors, "head.weight", path)), classes),
        multi_label=stored.multi_label,
        head=preset.head,
        clip=preset.clip,
        views=_overridden(Views(crops=3), stored.views),
    )
    return assemble(spec, tensors, path)


def _with_stored(preset: Preset, stored: Stored) -> Preset:
    clip: Clip = _overridden(preset.clip, stored.clip)
    block = _overridden(preset.block, stored.block)
    return replace(preset, stem=stored.stem or preset.stem, clip=clip, block=block)


def _overridden(record: Any, values: dict[str, Any]) -> Any:
    return from_plain(type(record), to_plain(record) | as_plain(values), "stored")


def _rules(tensors: Tensors, preset: str, path: Path) -> names.Rules:
    pooled = "blocks.5.res_blocks.0.branch1_conv.weight" in tensors
    namings = {  # by the name of the first convolution
        "conv1_w": (names.CAFFE2, ("caffe2/", "slowfast/")),
        "s1.pathway0_stem.conv.weight": (names.SLOWFAST, ("slowfast/",)),
        "backbone.conv1.conv.weight": (names.MMACTION2, ("mmaction2/",)),
        "blocks.0.conv.weight": (
            names.pytorchvideo_rules(pooled=pooled),
            ("pytorchvideo/c2d", "pytorchvideo/i3d") if pooled else ("pytorchvideo/slow",),
        ),
    }
    for key, (rules, families) in namings.items():
        if key in tensors and preset.startswith(families):
            return rules
        if key in tensors:
            fitting = ", ".join(name for name in PRESETS if name.startswith(families))
            raise UserError(f"--preset {preset} does not fit the names in {path}. Use {fitting}.")
    raise UserError(
        f"{path} has no first convolution under a name that Caffe2, SlowFast, mmaction2 or "
        "pytorchvideo uses. A 2D ResNet needs no import: train with init=FILE."
    )


def _fill_gaps(tensors: Tensors, *, mmaction2: bool) -> None:
    frozen = not any(key.endswith(("running_mean", "running_var")) for key in tensors)
    for key, tensor in list(tensors.items()):
        layer = key.removesuffix("weight")
        if frozen and key.endswith("norm.weight"):  # a bare scale and shift
            tensors[f"{layer}running_mean"] = torch.zeros_like(tensor)
            tensors[f"{layer}running_var"] = torch.full_like(tensor, 1 - 1e-5)
        if mmaction2 and key.endswith("non_local.out.weight"):
            tensors.setdefault(f"{layer}bias", torch.zeros(len(tensor)))


def _tensor(tensors: Tensors, key: str, path: Path) -> torch.Tensor:
    if key not in tensors or tensors[key].ndim != (2 if key == "head.weight" else 5):
        raise UserError(f"{path} is missing the tensor for {key}. Name a whole checkpoint.")
    return tensors[key]


def _resnet(tensors: Tensors, preset: Preset, path: Path) -> ResNet:
    def frames(key: str) -> int:
        return _tensor(tensors, f"{key}.conv.weight", path).shape[2]

    depths = tuple(
        1 + max((int(key.split(".")[1]) for key in tensors if key.startswith(stage)), default=0)
        for stage in STAGES
    )
    kernels = [
        [(frames(f"{stage}.{i}.a"), frames(f"{stage}.{i}.b")) for i in range(depth)]
        for stage, depth in zip(STAGES, depths, strict=True)
    ]
    found = ResNet(
        name="imported",
        depths=depths,
        bottleneck="res2.0.c.conv.weight" in tensors,
        width=len(_tensor(tensors, "stem.conv.weight", path)),
        stem=preset.stem,
        stem_kernel=frames("stem"),
        kernels=tuple(tuple(map(max, stage)) for stage in kernels),
        inflated="b" if any(b > 1 for stage in kernels for _, b in stage) else "a",
    )
    return replace(found, name=_name(found))


def _name(found: ResNet) -> str:
    for name, row in RESNETS.items():
        spelt_out = tuple(
            tuple(row.kernel(stage, i) for i in range(depth))
            for stage, depth in enumerate(row.depths)
        )
        if replace(row, name=found.name, kernels=spelt_out, stem=found.stem) == found:
            return name
    return found.name


def _require_kind(found: ResNet, preset: str, path: Path) -> None:
    """The kernels show whether a network is C2D, I3D or Slow, and each has its own presets."""
    if found.stem_kernel > 1:
        kind = "i3d"
    elif any(kernel > 1 for stage in found.kernels for kernel in stage):
        kind = "slow"
    else:
        kind = "c2d"
    if kind not in PRESETS[preset].kinds:
        code_base = preset.partition("/")[0].replace("caffe2", "slowfast")
        remedy = next(name for name in PRESETS if name.startswith(f"{code_base}/{kind}"))
        raise UserError(f"--preset {preset} does not fit the kernels in {path}. Use {remedy}.")


def _block(tensors: Tensors, site: str, preset: Preset, typed: str | None) -> BlockOptions:
    prefix = f"{site}.non_local."
    parts = {key.removeprefix(prefix).split(".")[0] for key in tensors if key.startswith(prefix)}
    f = preset.block.f if parts & {"theta", "phi"} else "gaussian"
    return replace(
        preset.block,
        f=typed or ("concatenation" if "pairwise" in parts else f),
        norm="norm" in parts,
        group_frames=preset.res3_group_frames if site.startswith("res3") else 0,
    )


def _classes(outputs: int, path: Path | None) -> tuple[str, ...]:
    file = read_class_file(path or KINETICS_CLASSES)
    classes = tuple(file.numbered.values()) if file.numbered else file.lines
    if file.starts_with_title and len(classes) == outputs + 1:
        classes = classes[1:]
    if len(classes) != outputs:
        raise UserError(
            f"The checkpoint has {outputs} classes, and {path or 'Kinetics-400'} has "
            f"{len(classes)}. Give their names, one on each line, with --classes FILE."
        )
    return classes
