"""Which parts of a model stay as they are."""

from collections.abc import Collection

from nlvideo.errors import require_choice
from nlvideo.models.backbone import Backbone
from nlvideo.models.classifier import Classifier
from nlvideo.models.inference import norms_of
from nlvideo.nn.insert import CHILD
from nlvideo.training.config import Training


def frozen_layers(backbone: Backbone, freeze: str) -> list[str]:
    require_choice("train.freeze", freeze, ["none", *backbone.stages, "all"])
    if freeze in ("none", "all"):
        return backbone.layers if freeze == "all" else []
    return backbone.layers[: backbone.layers.index(backbone.stages[freeze]) + 1]


def freeze(
    model: Classifier, config: Training, *, pretrained: bool, new_blocks: Collection[str]
) -> None:
    """New blocks always train: a frozen zero scale would switch one off for ever."""
    layers = frozen_layers(model.spec.backbone, config.freeze)
    following = model.spec.backbone.layers[len(layers) :]
    frozen_turns = model.order[: model.order.index(following[0]) if following else None]
    for turn in frozen_turns if layers else ():
        model.get_submodule(turn).requires_grad_(False).eval()
    if config.freeze == "all":
        model.neck.requires_grad_(False)
    if config.bn == "frozen":
        for norm in set(norms_of(model).values()) - {model.standardise}:
            norm.eval()
            if pretrained:  # from scratch, each residual branch starts with a zero scale too
                norm.requires_grad_(False)
    for site in new_blocks:
        model.get_submodule(f"{site}.{CHILD}").requires_grad_(True).train()
