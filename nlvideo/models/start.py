"""The weights that a model starts from: random, the backbone's own, or a checkpoint's."""

from dataclasses import dataclass
from pathlib import Path

from nlvideo.errors import UserError, first_few
from nlvideo.events import tell
from nlvideo.models.backbone import Backbone
from nlvideo.models.blank import blank_weights
from nlvideo.models.build import build
from nlvideo.models.classifier import Classifier
from nlvideo.models.foreign.files import read_checkpoint
from nlvideo.models.sources import START_NAMES, fetch, locate
from nlvideo.models.spec import ModelSpec
from nlvideo.models.tensors import HEAD, Tensors, load_backbone, require_fit
from nlvideo.models.weights import is_ours, read_spec, read_tensors
from nlvideo.nn.insert import CHILD


@dataclass(frozen=True)
class Start:
    name: str  # as in `init`
    path: Path | None = None  # of a checkpoint
    spec: ModelSpec | None = None  # of that checkpoint, if nlvideo wrote it

    def kept_blocks(self, new: ModelSpec) -> set[str]:
        """The sites whose weights still mean the same."""
        old = self.spec.blocks if self.spec else {}
        return {
            site
            for site, block in new.blocks.items()
            if site in old and (old[site].f, old[site].norm) == (block.f, block.norm)
        }


def checkpoint_start(init: str) -> Start | None:
    """None if `init` is a word whose meaning depends on the backbone."""
    if init in START_NAMES:
        return None
    path = locate(init)
    return Start(init, path, read_spec(path) if is_ours(path) else None)


def named_start(init: str, backbone: Backbone, *, with_blocks: bool) -> Start:
    published = backbone.kinetics_checkpoint(with_blocks=with_blocks)
    if init == "kinetics" and published:
        tell(f"init=kinetics is {published}.")
        return Start(init, path := fetch(published), read_spec(path))
    if init == "scratch" or init in backbone.own_starts:
        return Start(init)
    others = [*backbone.own_starts[:1], *(["kinetics"] if published else []), "scratch"]
    cause = {
        "kinetics": "no Kinetics checkpoint that allows commercial use is published for it",
        "imagenet": "it has no 2D twin",
    }.get(init, "it has no weights of its own")
    raise UserError(
        f"init={init} cannot start model={backbone.name}: {cause}. "
        f"Use init={' or init='.join(others)}, or a checkpoint."
    )


def start_model(spec: ModelSpec, start: Start) -> Classifier:
    """It says what is replaced, dropped or changed."""
    if start.name == "scratch":
        return build(spec)
    tensors: Tensors = {}
    if start.path is None:
        model = spec.backbone.pretrained(spec)
    else:
        with blank_weights():
            model = spec.backbone.build(spec)
        if start.spec:
            tensors = read_tensors(start.path)
        else:
            tensors = spec.backbone.adopt(read_checkpoint(start.path).tensors, start.path)
        load_backbone(model, tensors, start.path)
    model.reset_head()
    model.add_blocks(spec.blocks)
    if start.spec:
        _load_blocks(model, start, tensors)
        _load_head(model, start.spec, tensors)
    return model


def _load_blocks(model: Classifier, start: Start, tensors: Tensors) -> None:
    assert start.spec
    old = start.spec.blocks
    new = model.spec.blocks
    kept = start.kept_blocks(model.spec)
    prefixes = tuple(f"{site}.{CHILD}." for site in kept)
    wanted = {key: t for key, t in model.state_dict().items() if key.startswith(prefixes)}
    given = {key: t for key, t in tensors.items() if key.startswith(prefixes)}
    require_fit(wanted, given, f"The blocks of init={start.name} do not fit their function")
    model.load_state_dict(given, strict=False)
    changes = {
        "dropped": [site for site in old if site not in new],
        "added, as identities": [site for site in new if site not in old],
        "changed, and restarted as identities": [s for s in new if s in old and s not in kept],
        "changed, with their weights kept": [s for s in new if s in kept and old[s] != new[s]],
    }
    for what, sites in changes.items():
        if sites:
            tell(f"Blocks {what}: {first_few(sites, 40)}.")


def _load_head(model: Classifier, old: ModelSpec, tensors: Tensors) -> None:
    new = model.spec
    if set(old.classes) != set(new.classes) or old.multi_label != new.multi_label:
        classes = (
            f"the checkpoint's {len(old.classes)} classes are not the data's {len(new.classes)}"
        )
        tell(f"The head is replaced: {classes}.")
    elif old.readout != new.readout:
        tell(f"The head is replaced: the checkpoint has readout={old.readout}.")
    else:
        places = {name: place for place, name in enumerate(old.classes)}
        rows = [places[name] for name in new.classes]
        head = {key: value for key, value in tensors.items() if key.startswith(HEAD)}
        head |= {key: tensors[key][rows] for key in ("head.weight", "head.bias")}
        model.load_state_dict(head, strict=False)
