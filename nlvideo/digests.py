"""Short digests of values and of files."""

import hashlib
from functools import lru_cache
from pathlib import Path


def digest_of(*values: object, size: int = 8) -> str:
    """Of values whose `ascii` form is the same on every machine. It has `size` bytes."""
    return hashlib.blake2b(ascii(values).encode(), digest_size=size).hexdigest()


def file_digest(path: Path) -> str:
    """Of every byte. An unchanged file is read only once by each process."""
    status = path.stat()
    changes = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return _remembered_digest(path.absolute(), changes)


@lru_cache(maxsize=100_000)
def _remembered_digest(path: Path, _changes: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
