"""The settings that SlowFast and mmaction2 store in a checkpoint. They are parsed, never run.

Each setting that changes the outputs is honoured, or else the import is refused.
"""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from nlvideo.errors import UserError, first_line
from nlvideo.plain import flatten

# Settings for which our ResNet has only the usual value.
_SLOWFAST_USUAL = {
    "RESNET.STRIDE_1X1": False,
    "RESNET.SPATIAL_DILATIONS": 1,
    "NONLOCAL.GROUP": 1,
    "DETECTION.ENABLE": False,
}
_MMACTION2_USUAL = {"style": "pytorch", "dilations": 1, "temporal_strides": 1, "with_pool1": True}
_SLOWFAST_STEMS = {"c2d": "slowfast", "i3d": "slowfast"}
_SLOWFAST_STEMS |= dict.fromkeys(["2d", "c2d_nopool", "i3d_nopool", "slow", "slowonly"], "slow")
# By the first convolution's stride in time, the first pool's, and whether res2 has a pool after it.
_MMACTION2_STEMS = {(2, 2, True): "mmaction2", (1, 1, True): "slowfast", (1, 1, False): "slow"}


@dataclass
class Stored:
    """Only what the file states. The dictionaries hold fields of our own records."""

    clip: dict[str, Any] = field(default_factory=dict)
    views: dict[str, Any] = field(default_factory=dict)
    block: dict[str, Any] = field(default_factory=dict)
    stem: str | None = None
    multi_label: bool = False
    bgr: bool = False  # the network takes blue first; `clip`'s mean and std are for red first


class _Unsupported(Exception):
    pass


def read_stored(config: object, path: Path) -> Stored:
    try:
        if isinstance(config, str) and "dict(" in config:
            tree: Any = _assignments(config)
        else:
            tree = yaml.safe_load(config) if isinstance(config, str) else config
        if not isinstance(tree, Mapping):
            return Stored()
        return _slowfast(tree) if tree.keys() & {"DATA", "MODEL", "NONLOCAL"} else _mmaction2(tree)
    except _Unsupported as setting:
        raise UserError(
            f"{path} was trained with {setting}, which nlvideo's ResNets cannot reproduce. "
            "Import a checkpoint without that setting."
        ) from None
    except (SyntaxError, yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
        raise UserError(
            f"The configuration stored in {path} cannot be read ({first_line(error)}). "
            "Save its state dict alone, and import that."
        ) from None


def _slowfast(tree: Mapping[str, Any]) -> Stored:
    groups = {group: names for group, names in tree.items() if isinstance(names, Mapping)}
    keys = {f"{group}.{name}": names[name] for group, names in groups.items() for name in names}
    _require_usual(keys, _SLOWFAST_USUAL)
    activation = keys.get("MODEL.HEAD_ACT", "softmax")
    architecture = keys.get("MODEL.ARCH")
    if activation not in ("softmax", "sigmoid"):
        raise _Unsupported(f"MODEL.HEAD_ACT {activation}")
    pools = {tuple(pool) for stage in keys.get("NONLOCAL.POOL", ()) for pool in stage[:1]}
    if len(pools) > 1 or not pools <= {(1, 2, 2), (1, 1, 1)}:
        raise _Unsupported(f"NONLOCAL.POOL {sorted(pools)}")
    function: Any = keys.get("NONLOCAL.INSTANTIATION")
    clip = {
        "frames": keys.get("DATA.NUM_FRAMES"),
        "stride": keys.get("DATA.SAMPLING_RATE"),
        "fps": keys.get("DATA.TARGET_FPS"),
        "crop": keys.get("DATA.TRAIN_CROP_SIZE"),
        "mean": keys.get("DATA.MEAN"),
        "std": keys.get("DATA.STD"),
        "sampling": "segments" if str(keys.get("TRAIN.DATASET")).lower() == "ssv2" else None,
    }
    views = {
        "short_side": keys.get("DATA.TEST_CROP_SIZE"),
        "clips": keys.get("TEST.NUM_ENSEMBLE_VIEWS"),
    }
    block = {
        "f": {"softmax": "embedded_gaussian"}.get(function, function),
        "pool": "none" if pools == {(1, 1, 1)} else None,
    }
    return Stored(
        clip=_stated(clip),
        views=_stated(views),
        block=_stated(block),
        stem=_SLOWFAST_STEMS.get(str(architecture)),
        multi_label=activation == "sigmoid" or bool(keys.get("DATA.MULTI_LABEL")),
        bgr=bool(keys.get("DATA.REVERSE_INPUT_CHANNEL")),
    )


def _mmaction2(tree: Mapping[str, Any]) -> Stored:
    model = flatten(tree.get("model") or {})
    backbone = flatten((tree.get("model") or {}).get("backbone") or {})
    _require_usual(backbone, _MMACTION2_USUAL)
    steps = {name: _steps(tree.get(f"{name}_pipeline")) for name in ("train", "val", "test")}
    last = steps["train"] | steps["val"] | steps["test"]
    sampler = last.get("SampleFrames", {})
    clip: dict[str, Any] = {}
    views: dict[str, Any] = {}
    if sampler.get("clip_len") == 1:  # TSN takes one frame from each of its segments
        clip = {"frames": sampler.get("num_clips"), "sampling": "segments"}
        views = {"clips": 1}
    elif sampler:
        clip = {"frames": sampler.get("clip_len"), "stride": sampler.get("frame_interval", 1)}
        clip["fps"] = sampler.get("target_fps")
        views = {"clips": sampler.get("num_clips") if "SampleFrames" in steps["test"] else None}
    clip["crop"] = steps["val"].get("CenterCrop", {}).get("crop_size")
    if -1 in (scale := steps["test"].get("Resize", {}).get("scale") or ()):
        views["short_side"] = max(scale)
    # Both of its releases exchange the channels first, and normalise afterwards.
    scaling = tree.get("img_norm_cfg") or (tree.get("model") or {}).get("data_preprocessor") or {}
    bgr = bool(scaling.get("to_bgr") or scaling.get("to_rgb"))
    for name in scaling.keys() & {"mean", "std"}:
        clip[name] = [round(value / 255, 8) for value in scaling[name][:: -1 if bgr else 1]]
    block = {
        "f": backbone.get("non_local_cfg.mode"),
        "scale": backbone.get("non_local_cfg.use_scale"),
    }
    losses = str(model.get("cls_head.loss_cls.type"))
    return Stored(
        clip=_stated(clip),
        views=_stated(views),
        block=_stated(block),
        stem=_mmaction2_stem(model.get("type"), backbone),
        multi_label=bool(model.get("cls_head.multi_class")) or "BCE" in losses,
        bgr=bgr,
    )


def _mmaction2_stem(recogniser: object, backbone: Mapping[str, Any]) -> str | None:
    kind = backbone.get("type")
    if kind == "C2D":
        return "caffe2_8x8"
    if recogniser == "Recognizer2D":
        return "slow"  # frames never meet before the head
    if kind not in ("ResNet3d", "ResNet3dSlowOnly"):
        return None
    pools = backbone.get("with_pool2", kind == "ResNet3d")
    shape = backbone.get("conv1_stride_t", 1), backbone.get("pool1_stride_t", 1), pools
    if shape not in _MMACTION2_STEMS:
        raise _Unsupported("conv1_stride_t={}, pool1_stride_t={} and with_pool2={}".format(*shape))
    return _MMACTION2_STEMS[shape]


def _assignments(program: str) -> dict[str, Any]:
    assignments = (node for node in ast.parse(program).body if isinstance(node, ast.Assign))
    return {ast.unparse(node.targets[0]): _value(node.value) for node in assignments}


def _value(node: ast.expr) -> Any:
    """A literal, or `dict(...)` of such. Anything else is None."""
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "dict":
        return {keyword.arg: _value(keyword.value) for keyword in node.keywords if keyword.arg}
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_value, node.elts))
    try:
        return ast.literal_eval(node)
    except ValueError:
        return None


def _steps(pipeline: Any) -> dict[str, Mapping[str, Any]]:
    """The first step of each type."""
    return {step["type"]: step for step in reversed(pipeline or ()) if step and "type" in step}


def _require_usual(keys: Mapping[str, Any], usual: Mapping[str, object]) -> None:
    def leaves(value: object) -> list[object]:
        return (
            [leaf for item in value for leaf in leaves(item)]
            if isinstance(value, list | tuple)
            else [value]
        )

    for key, value in usual.items():
        if any(leaf != value for leaf in leaves(keys.get(key, value))):
            raise _Unsupported(f"{key} {keys[key]}")


def _stated(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
