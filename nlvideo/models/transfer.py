"""Start a model from other weights: a 2D ResNet's, inflated, or another video model's."""

from pathlib import Path

from torch import Tensor

from nlvideo.errors import UserError, some
from nlvideo.models.classifier import Classifier
from nlvideo.models.foreign.files import read_checkpoint
from nlvideo.models.foreign.names import TORCHVISION, rename
from nlvideo.models.spec import ModelSpec
from nlvideo.models.weights import Tensors, has_spec, read_spec, read_tensors, require_fit
from nlvideo.nn.insert import CHILD


def start_from(model: Classifier, path: Path) -> list[str]:
    """Load what `path` has for `model`, and say what was replaced, dropped or changed."""
    if not has_spec(path):
        tensors = read_checkpoint(path).tensors
        if "conv1.weight" not in tensors:
            raise UserError(
                f"init={path} is neither nlvideo's weights nor a 2D ResNet from torchvision or "
                "timm. Convert it with `nlvideo import`."
            )
        load_backbone(model, rename(tensors, TORCHVISION, path), path)
        return []
    old, new, tensors = read_spec(path), model.spec, read_tensors(path)
    load_backbone(model, tensors, path)
    kept = kept_blocks(old, new)
    loaded = {k: v for k, v in tensors.items() if k.partition(f".{CHILD}.")[0] in kept}
    notes = _block_changes(old, new, kept)
    if set(old.classes) == set(new.classes) and old.multi_label == new.multi_label:
        rows = [old.classes.index(name) for name in new.classes]
        loaded |= {key: tensors[key][rows] for key in ("head.weight", "head.bias")}
    else:
        notes.append(
            f"The head is replaced: the checkpoint's {len(old.classes)} classes are not the "
            f"data's {len(new.classes)}."
        )
    model.load_state_dict(loaded, strict=False)
    return notes


def kept_blocks(old: ModelSpec, new: ModelSpec) -> set[str]:
    """The sites whose weights still mean the same."""
    return {
        site
        for site, block in new.blocks.items()
        if (before := old.blocks.get(site)) and (before.f, before.norm) == (block.f, block.norm)
    }


def load_backbone(model: Classifier, tensors: Tensors, source: Path) -> None:
    wanted, given = _backbone(model.state_dict()), _backbone(tensors)
    given = {key: _inflated(value, wanted.get(key, value)) for key, value in given.items()}
    require_fit(wanted, given, f"init={source} does not fit model={model.spec.name}")
    model.load_state_dict(given, strict=False)


def _backbone(tensors: Tensors) -> Tensors:
    return {k: v for k, v in tensors.items() if f".{CHILD}." not in k and not k.startswith("head.")}


def _inflated(kernel: Tensor, target: Tensor) -> Tensor:
    """Repeat a one-frame kernel in time, divided so that a still video gives the same output."""
    if kernel.ndim == 5 and kernel.shape[2] == 1:
        return kernel.repeat(1, 1, target.shape[2], 1, 1) / target.shape[2]
    return kernel


def _block_changes(old: ModelSpec, new: ModelSpec, kept: set[str]) -> list[str]:
    changes = {
        "dropped": [site for site in old.blocks if site not in new.blocks],
        "added, as identities": [site for site in new.blocks if site not in old.blocks],
        "changed, and restarted as identities": [
            site for site in new.blocks if site in old.blocks and site not in kept
        ],
        "changed, with their weights kept": [
            site for site in sorted(kept) if old.blocks[site] != new.blocks[site]
        ],
    }
    return [f"Blocks {what}: {some(sites, 40)}." for what, sites in changes.items() if sites]
