"""The one resolver from keys to a plan, for training, testing and `create_model` alike.

Where keys disagree, the order is: what the user typed, the experiment, the checkpoint in `init`,
the backbone's own defaults, and the general defaults.
"""

from typing import Any

from nlvideo.errors import UserError
from nlvideo.events import tell
from nlvideo.models.backbone import Backbone
from nlvideo.models.backbones import find_backbone
from nlvideo.models.placement import plan_blocks
from nlvideo.models.sources import locate
from nlvideo.models.spec import ModelSpec
from nlvideo.models.start import Start, checkpoint_start, named_start
from nlvideo.models.weights import read_spec, require_functions
from nlvideo.plain import flatten, from_plain, nest, shown, to_plain
from nlvideo.scoring.config import TestConfig, TestPlan
from nlvideo.training.config import TrainConfig, TrainPlan
from nlvideo.training.freezing import frozen_layers

Values = dict[str, Any]  # by dotted key


def plan_training(typed: Values, preset: Values) -> TrainPlan:
    chosen = preset | typed
    inherit = chosen.get("inherit", TrainConfig.inherit)
    firm = typed if inherit == "always" else chosen  # what a checkpoint may not change
    start = checkpoint_start(_checkpoint(chosen, "init")) if "init" in chosen else None
    name = str(chosen.get("model", TrainConfig.model))
    if start and start.spec and inherit and "model" not in firm:
        name = start.spec.name
    backbone = _backbone(name, start)
    values = backbone.defaults() | chosen
    start = start or named_start(values["init"], backbone, with_blocks=_has_usual_blocks(values))
    if start.spec and inherit:
        offered = _keys_of(start.spec, same_model=name == start.spec.name)
        if start.name == "kinetics" and not start.spec.blocks:  # it was chosen for its backbone
            del offered["nl.at"]
        if "clip.crop" in firm:  # the checkpoint's short side was meant for its own crop
            del offered["clip.short_side"]
        values = _inherit(values, {k: v for k, v in offered.items() if k not in firm}, start)
    if values["nl.at"] == "one" and values.get("nl.one"):
        values["nl.at"] = values["nl.one"]
    config = from_plain(TrainConfig, nest(values))
    return TrainPlan(config, _model_spec(config, backbone, start), start)


def plan_test(typed: Values, preset: Values) -> TestPlan:
    chosen = preset | typed
    spec = read_spec(weights := locate(_checkpoint(chosen, "checkpoint")))
    require_functions(spec, weights)
    config = from_plain(TestConfig, nest(flatten({"test": to_plain(spec.views)}) | chosen))
    spec.fitted(config.test)
    return TestPlan(config, weights)


def _checkpoint(values: Values, key: str) -> str:
    if not values.get(key):
        raise UserError(f"{key} is not set. Name a run's folder or a weights file: {key}=runs/mine")
    return str(values[key])


def _backbone(name: str, start: Start | None) -> Backbone:
    """A checkpoint describes its own, so that needs no download and may have no known name."""
    return (
        start.spec.backbone
        if start and start.spec and start.spec.name == name
        else find_backbone(name)
    )


def _has_usual_blocks(values: Values) -> bool:
    return (
        values["nl.at"] == "five" and values.get("nl.f", "embedded_gaussian") == "embedded_gaussian"
    )


def _keys_of(spec: ModelSpec, *, same_model: bool) -> Values:
    keys: Values = {
        "model": spec.name,
        "readout": spec.readout,
        "nl.at": list(spec.blocks) or "none",
    }
    keys |= flatten({"clip": to_plain(spec.clip)})
    if same_model and spec.backbone.stem_name:
        keys["stem"] = spec.backbone.stem_name
    if blocks := [to_plain(block) for block in spec.blocks.values()]:
        keys |= {f"nl.{key}": value for key, value in blocks[0].items() if key != "norm"}
        keys["nl.group_frames"] = max(block["group_frames"] for block in blocks)
    return keys


def _inherit(values: Values, inherited: Values, start: Start) -> Values:
    without = flatten(to_plain(TrainConfig())) | values
    changes = [f"{key}={shown(value)}" for key, value in inherited.items() if value != without[key]]
    if changes:
        tell(f"init={start.name} sets {', '.join(changes)}. Type a key to override it.")
    return values | inherited


def _model_spec(config: TrainConfig, backbone: Backbone, start: Start) -> ModelSpec:
    if config.stem is not None:
        backbone = backbone.with_stem(config.stem)
    frozen_layers(backbone, config.train.freeze)
    if config.train.multigrid and (backbone.fixed_frames or backbone.fixed_side):
        raise UserError(
            f"train.multigrid does not fit {backbone.name}, which takes one size of clip."
        )
    existing = start.spec.blocks if start.spec else {}
    return ModelSpec(
        backbone=backbone,
        blocks=plan_blocks(backbone, config.nl, existing, new_norm=config.train.bn != "frozen"),
        readout=config.readout,
        clip=config.clip,
        views=config.test,
    )
