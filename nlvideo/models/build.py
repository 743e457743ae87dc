"""From a description to a network."""

from nlvideo.models.blank import blank_weights
from nlvideo.models.classifier import Classifier
from nlvideo.models.spec import ModelSpec


def build(spec: ModelSpec) -> Classifier:
    """With random weights."""
    model = spec.backbone.build(spec)
    model.add_blocks(spec.blocks)
    return model


def build_blank(spec: ModelSpec) -> Classifier:
    """For weights that are about to be loaded."""
    with blank_weights():
        return build(spec)
