"""Find weights by path or by name, downloading them into a cache if they are published."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from nlvideo.errors import UserError, require_choice, require_path, suggest
from nlvideo.events import tell
from nlvideo.files import cache_folder, locked
from nlvideo.models.backbones import find_backbone
from nlvideo.models.classifier import Classifier
from nlvideo.models.downloads import download
from nlvideo.models.foreign.convert import convert
from nlvideo.models.foreign.published import PUBLISHED, WITHDRAWN, Published
from nlvideo.models.weights import load_weights, save_model

FINAL_WEIGHTS = "model.safetensors"
IMAGENET = {f"imagenet-r{depth}": f"c2d_r{depth}" for depth in (18, 50, 101)}
START_NAMES = "scratch", "imagenet", "kinetics", "pretrained"


def load_model(checkpoint: str | os.PathLike[str]) -> Classifier:
    """The model of a weights file, a finished run or a published name, in evaluation mode."""
    return load_weights(locate(os.fspath(checkpoint)))


def locate(checkpoint: str) -> Path:
    path = Path(checkpoint).expanduser()
    if not path.exists():
        if checkpoint in PUBLISHED or checkpoint in WITHDRAWN:
            return fetch(checkpoint)
        if nearest := suggest(checkpoint, [*PUBLISHED, *START_NAMES]):
            raise UserError(f"{checkpoint} is neither a file nor a known name.{nearest}")
        require_path("The checkpoint", path)
    if not path.is_dir():
        return path
    if not (path / FINAL_WEIGHTS).exists():
        raise UserError(
            f"{path} is not a finished run: it has no {FINAL_WEIGHTS}. Finish the run, or name "
            "a weights file, such as its best.safetensors."
        )
    return path / FINAL_WEIGHTS


def fetch(name: str) -> Path:
    """The cached weights of a published checkpoint, or those that belong to a backbone."""
    name = {"imagenet": "imagenet-r50", "kinetics": "slowfast-i3d-nl"}.get(name, name)
    if name in IMAGENET or "/" in name:
        return find_backbone(IMAGENET.get(name, name)).download()
    if name in WITHDRAWN:
        raise UserError(f"{name} is no longer offered: {WITHDRAWN[name]}")
    require_choice("NAME", name, [*IMAGENET, *PUBLISHED])
    entry, cache = PUBLISHED[name], cache_folder()
    path = cache / f"{name}.safetensors"
    if path.exists():  # without the lock, so that the cache may be read-only
        tell(f"{name} is published under the licence {entry.licence}.")
        return path
    with locked(cache, wait=True), TemporaryDirectory(dir=cache) as scratch:
        if not path.exists():
            save_model(_converted(name, entry, Path(scratch, name)), path)
    return path


def _converted(name: str, entry: Published, original: Path) -> Classifier:
    mirror = os.environ.get("NLVIDEO_MIRROR")
    url = mirror.rstrip("/") + urlsplit(entry.url).path if mirror else entry.url
    download(url, original, name, entry.licence)
    model = convert(original, entry.preset, f=entry.f, frames=entry.frames, stride=entry.stride)
    if (blocks := len(model.spec.blocks)) != entry.blocks:
        raise UserError(
            f"{name} should have {entry.blocks} non-local blocks, and {url} has {blocks}. The "
            "publisher's file is not what its name says. Choose another from `nlvideo fetch`."
        )
    return model
