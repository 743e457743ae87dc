"""Activations of frozen layers, kept on disk so that those layers run once for each clip.

The store is only a memo. Whatever is missing, damaged or cannot be written is computed again, so
it never changes a result. Each folder holds the clips of one frozen network.
"""

import os
import shutil
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nlvideo.digests import digest_of, file_digest
from nlvideo.errors import UserError
from nlvideo.events import warn
from nlvideo.files import cache_folder
from nlvideo.video.file.container import media_errors
from nlvideo.video.frame_folder import FrameFolder
from nlvideo.video.timeline import Source

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_GIB = 20.0
_CHECKSUM_BYTES = 4
_RECOUNT = 0.01  # the share of the limit that may be written before other jobs' files are counted


class Usage(NamedTuple):
    folder: Path
    clips: int
    bytes: int


class Store:
    def __init__(self, network: str) -> None:
        """`network` is a digest of everything that the activations depend on but the clip."""
        self._folder = store_folder() / network
        self._limit = limit_bytes()
        self._room, self._is_full = 0, False
        with suppress(OSError):
            os.utime(self._folder)  # marks it as recently used

    def key(self, source: Source, *clip: object) -> str:
        return digest_of(content_digest(source), *clip, size=16)

    def get(self, key: str) -> "Tensor | None":
        from safetensors.torch import load  # here, so that `nlvideo store` starts without torch

        try:
            content = (self._folder / key).read_bytes()
        except OSError:
            return None
        body = content[:-_CHECKSUM_BYTES]
        checksum = content[-_CHECKSUM_BYTES:]
        return load(body)["activations"] if body and _checksum(key, body) == checksum else None

    def put(self, key: str, activations: "Tensor") -> None:
        from safetensors.torch import save

        if self._is_full:
            return
        body = save({"activations": activations.cpu().contiguous()})
        partial = self._folder / f"{key}.{os.urandom(6).hex()}"
        try:
            if self._make_room(len(body) + _CHECKSUM_BYTES):
                self._folder.mkdir(parents=True, exist_ok=True)
                partial.write_bytes(body + _checksum(key, body))
                partial.replace(self._folder / key)
        except FileNotFoundError:  # another job has just emptied the store
            pass
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            self._give_up(f"cannot be written ({error.strerror})")

    def _make_room(self, needed: int) -> bool:
        """Other networks' folders go, the longest unused first. Ours is never thinned out: the
        next epoch would ask first for what had just been dropped."""
        if needed > self._room:
            others = [found for found in usage() if found.folder != self._folder]
            free = self._limit - _usage_of(self._folder).bytes - sum(o.bytes for o in others)
            while others and free < needed:
                oldest = others.pop(0)
                shutil.rmtree(oldest.folder, ignore_errors=True)
                free += oldest.bytes
            if free < needed:
                self._give_up(f"has reached its limit of {self._limit / 2**30:g} GiB")
                return False
            self._room = min(free, max(int(_RECOUNT * self._limit), needed))
        self._room -= needed
        return True

    def _give_up(self, cause: str) -> None:
        self._is_full = True
        warn(
            f"The store in {store_folder()} {cause}, so the frozen layers run again for some "
            "clips. NLVIDEO_STORE_GIB sets its size, and NLVIDEO_CACHE its place."
        )


def store_folder() -> Path:
    return cache_folder() / "activations"


def limit_bytes() -> int:
    typed = os.environ.get("NLVIDEO_STORE_GIB") or DEFAULT_GIB
    with suppress(ValueError, OverflowError):
        if (limit := int(float(typed) * 2**30)) >= 0:
            return limit
    raise UserError(f"NLVIDEO_STORE_GIB={typed} is not a size. Give a number of GiB, such as 20.")


def usage() -> list[Usage]:
    """What each network's folder holds, the longest unused first."""
    by_age = []
    for folder in store_folder().glob("[0-9a-f]" * 32):
        with suppress(FileNotFoundError):
            by_age.append((folder.stat().st_mtime, _usage_of(folder)))
    return [found for _, found in sorted(by_age)]


def clear() -> None:
    for found in usage():
        shutil.rmtree(found.folder)


def content_digest(source: Source) -> str:
    """Of every byte, and of the file itself: a prepared copy has other pixels than its source."""
    path = Path(source.name)
    with media_errors(path):
        if isinstance(source, FrameFolder):
            return digest_of(*(file_digest(path / name) for name in source.pictures), size=16)
        return file_digest(path)


def _usage_of(folder: Path) -> Usage:
    sizes = []
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):
            sizes.append(path.stat().st_size)
    return Usage(folder, len(sizes), sum(sizes))


def _checksum(key: str, body: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES)
