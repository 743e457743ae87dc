"""From another code base's checkpoint to a model: read from the tensors what they can tell."""

import re
from dataclasses import replace
from pathlib import Path
from typing import cast, get_args

import torch

from nlvideo.clips import Views
from nlvideo.errors import UserError, require_choice
from nlvideo.files import read_names
from nlvideo.models.architectures import ARCHITECTURES, STAGES, Architecture
from nlvideo.models.classifier import Classifier
from nlvideo.models.foreign import names
from nlvideo.models.foreign.files import read_checkpoint
from nlvideo.models.foreign.presets import PRESETS, Preset
from nlvideo.models.spec import ModelSpec
from nlvideo.models.weights import Tensors, assemble
from nlvideo.nn.block import BlockOptions
from nlvideo.nn.pairwise import Pairwise

# The class names of Kinetics-400 (Kay et al., 2017), sorted.
KINETICS_CLASSES = Path(__file__).with_name("kinetics400.txt")
# Stored configs are YAML (SlowFast) or Python (mmaction2). They are searched, never run.
_FUNCTION = re.compile(r"(?:INSTANTIATION: |\bmode=['\"])(" + "|".join(get_args(Pairwise)) + r")\b")
_SCALE = re.compile(r"\buse_scale=(True|False)")
_FRAMES = re.compile(r"(?:^  NUM_FRAMES: |\bclip_len=)(\d+)", re.MULTILINE)
_STRIDE = re.compile(r"(?:^  SAMPLING_RATE: |\bframe_interval=)(\d+)", re.MULTILINE)


def convert(
    path: Path,
    preset_name: str,
    *,
    f: str | None = None,
    classes: Path | None = None,
    clip: tuple[int | None, int | None] = (None, None),
) -> Classifier:
    """`f` and `clip` (frames, stride) override the stored config, which overrides the preset."""
    require_choice("--preset", preset_name, PRESETS)
    if f is not None:
        require_choice("--f", f, get_args(Pairwise))
    original, config = read_checkpoint(path)
    preset = _with_config(PRESETS[preset_name], config, clip)
    if any(key.endswith("non_local_block.g.conv.weight") for key in original):
        preset = replace(preset, block=replace(preset.block, pool="none"))
    tensors = names.rename(original, _rules(original, preset_name, path), path)
    _fill_gaps(tensors, mmaction2=preset_name.startswith("mmaction2"))
    architecture = _architecture(tensors, preset, path)
    name = _name(architecture)
    _require_family(architecture, preset_name, path)
    spec = ModelSpec(
        name=name,
        architecture=architecture,
        blocks={
            site: _block(tensors, site, preset, cast(Pairwise | None, f))
            for site in architecture.sites
            if any(key.startswith(f"{site}.non_local.") for key in tensors)
        },
        classes=_classes(len(_tensor(tensors, "head.weight", path)), classes),
        head=preset.head,
        clip=preset.clip,
        views=Views(crops=3),
    )
    return assemble(spec, tensors, path)


def _with_config(preset: Preset, config: str, clip: tuple[int | None, int | None]) -> Preset:
    block, sampling = preset.block, {}
    if found := _FUNCTION.search(config):
        block = replace(block, f=cast(Pairwise, found[1]))
    if found := _SCALE.search(config):
        block = replace(block, scale=found[1] == "True")
    for key, typed, pattern in zip(("frames", "stride"), clip, (_FRAMES, _STRIDE), strict=True):
        found = pattern.search(config)
        stored = int(found[1]) if found else getattr(preset.clip, key)
        sampling[key] = stored if typed is None else typed
    frames, stride = sampling.values()
    return replace(preset, block=block, clip=replace(preset.clip, frames=frames, stride=stride))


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


def _architecture(tensors: Tensors, preset: Preset, path: Path) -> Architecture:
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
    return Architecture(
        depths=depths,
        bottleneck="res2.0.c.conv.weight" in tensors,
        width=len(_tensor(tensors, "stem.conv.weight", path)),
        stem=preset.stem,
        stem_kernel=frames("stem"),
        kernels=tuple(tuple(map(max, stage)) for stage in kernels),
        inflated="b" if any(b > 1 for stage in kernels for _, b in stage) else "a",
    )


def _name(found: Architecture) -> str:
    for name, row in ARCHITECTURES.items():
        spelt_out = tuple(
            tuple(row.kernel(stage, i) for i in range(depth))
            for stage, depth in enumerate(row.depths)
        )
        if replace(row, kernels=spelt_out, stem=found.stem) == found:
            return name
    return "imported"


def _require_family(row: Architecture, preset: str, path: Path) -> None:
    temporal = any(kernel > 1 for stage in row.kernels for kernel in stage)
    kind = "i3d" if row.stem_kernel > 1 else "slow" if temporal else "c2d"
    code_base, wanted = preset.removesuffix("only").split("/")
    # Without its temporal pool, C2D runs on Slow's stem.
    fitting = {"c2d": ["c2d"], "i3d": ["i3d"], "slow": ["slow", "c2d"]}.get(wanted, ["c2d", "i3d"])
    if kind not in fitting:
        family = "slowfast" if code_base == "caffe2" else code_base
        remedy = next(name for name in PRESETS if name.startswith(f"{family}/{kind}"))
        raise UserError(f"--preset {preset} does not fit the kernels in {path}. Use {remedy}.")


def _block(tensors: Tensors, site: str, preset: Preset, typed: Pairwise | None) -> BlockOptions:
    prefix = f"{site}.non_local."
    parts = {key.removeprefix(prefix).split(".")[0] for key in tensors if key.startswith(prefix)}
    f = preset.block.f if parts & {"theta", "phi"} else "gaussian"
    return replace(
        preset.block,
        f=typed or ("concatenation" if "w" in parts else f),
        norm="norm" in parts,
        group_frames=preset.res3_group_frames if site.startswith("res3") else 0,
    )


def _classes(outputs: int, path: Path | None) -> tuple[str, ...]:
    classes = read_names(path or KINETICS_CLASSES)
    if len(classes) != outputs:
        raise UserError(
            f"The checkpoint has {outputs} classes, and {path or 'Kinetics-400'} has "
            f"{len(classes)}. Give their names, one a line, with --classes FILE."
        )
    return classes
