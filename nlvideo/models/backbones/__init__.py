"""The backbones, one file for each family. A subclass of `Backbone` registers itself."""

from nlvideo.discovery import import_all
from nlvideo.errors import UserError, suggest
from nlvideo.models.backbone import FAMILIES, Backbone

import_all(__name__)


def find_backbone(name: str) -> Backbone:
    for family in FAMILIES.values():
        if backbone := family.find(name):
            return backbone
    names = [known for family in FAMILIES.values() for known in family.names()]
    raise UserError(f"model={name} is not a choice.{suggest(name, names)} Use {', '.join(names)}.")
