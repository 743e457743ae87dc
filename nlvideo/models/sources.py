"""Find weights by path or by name, downloading them into a cache if they are published."""

import os
import urllib.request
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from nlvideo.errors import UserError, require_choice, require_path, suggest
from nlvideo.events import Job, Notice, Progress, finish
from nlvideo.files import locked
from nlvideo.models.architectures import ARCHITECTURES, Architecture
from nlvideo.models.classifier import Classifier
from nlvideo.models.foreign.convert import convert
from nlvideo.models.foreign.published import PUBLISHED
from nlvideo.models.weights import load_weights, save_weights

FINAL_WEIGHTS = "model.safetensors"
IMAGENET = {f"imagenet-r{depth}": f"timm/resnet{depth}.tv_in1k" for depth in (18, 50, 101)}
_TIMEOUT = 10  # seconds


def load_model(checkpoint: str | os.PathLike[str]) -> Classifier:
    """The model of a weights file, a finished run or a published name, in evaluation mode."""
    return load_weights(finish(locate(os.fspath(checkpoint))))


def locate(checkpoint: str) -> Job[Path]:
    path = Path(checkpoint).expanduser()
    if not path.exists():
        if checkpoint in PUBLISHED:
            return (yield from fetch(checkpoint))
        if nearest := suggest(checkpoint, [*PUBLISHED, "imagenet", "scratch"]):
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


def imagenet_name(model: str, row: Architecture | None) -> str:
    for name in IMAGENET:
        twin = ARCHITECTURES[name.replace("imagenet-", "c2d_")]
        if row and (row.depths, row.width) == (twin.depths, twin.width):
            return name
    raise UserError(
        f"init=imagenet cannot start model={model}, which has no 2D twin. "
        "Use init=scratch, or a checkpoint."
    )


def fetch(name: str) -> Job[Path]:
    """The cached weights file of a published or ImageNet checkpoint."""
    require_choice("NAME", name, [*IMAGENET, *PUBLISHED])
    if name in IMAGENET:
        return (yield from _fetch_imagenet(name))
    entry = PUBLISHED[name]
    yield Notice(f"{name} is published under the licence {entry.licence}.")
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = Path(os.environ.get("NLVIDEO_CACHE") or home / "nlvideo")
    path = cache / f"{name}.safetensors"
    if path.exists():  # without the lock, so that the cache may be read-only
        return path
    with locked(cache, wait=True), TemporaryDirectory(dir=cache) as scratch:
        if not path.exists():
            url, original = entry.url, Path(scratch, name)
            if mirror := os.environ.get("NLVIDEO_MIRROR"):
                url = mirror.rstrip("/") + urlsplit(url).path
            try:
                yield from _download(url, original)
            except (OSError, HTTPException, ValueError) as error:
                raise _download_failed(name, url, error) from None
            save_weights(path, convert(original, entry.preset, f=entry.f, clip=entry.clip))
    return path


def _download(url: str, path: Path) -> Iterator[Progress]:
    with urllib.request.urlopen(url, timeout=_TIMEOUT) as response, path.open("wb") as file:
        total = int(response.headers.get("Content-Length", 0))
        while chunk := response.read(1 << 20):
            file.write(chunk)
            done = file.tell()
            yield Progress(f"download {path.name}", done, total or done + 1, f"{done >> 20} MiB")
        if file.tell() < total:
            raise HTTPException(f"the connection closed after {file.tell()} of {total} bytes")


def _fetch_imagenet(name: str) -> Job[Path]:
    import huggingface_hub as hub  # slow to import
    from huggingface_hub.errors import HfHubHTTPError

    repository, file = IMAGENET[name], "model.safetensors"
    if isinstance(cached := hub.try_to_load_from_cache(repository, file), str):
        return Path(cached)
    url = hub.hf_hub_url(repository, file)
    yield Notice(f"Downloading {repository}: torchvision's ImageNet weights, licence BSD-3-Clause.")
    try:
        # The download retries for a long time; asking first makes an offline node fail at once.
        hub.get_hf_file_metadata(url, timeout=_TIMEOUT)
    except Exception as error:  # the hub's HTTP client, and so its errors, vary with its release
        raise _download_failed(name, url, error) from None
    try:
        return Path(hub.hf_hub_download(repository, file))
    except (OSError, HfHubHTTPError) as error:
        raise _download_failed(name, url, error) from None


def _download_failed(name: str, url: str, error: Exception) -> UserError:
    cause = str(error).strip().partition("\n")[0]
    return UserError(
        f"Could not download {url} ({cause}). Run `nlvideo fetch {name}` on a machine with "
        "network access, and share or copy its cache."
    )
