"""Footage is known by its content, whatever it is called and however it is labelled."""

import hashlib
import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nlvideo.data.labels import nfc
from nlvideo.data.records import Dataset, Video
from nlvideo.digests import digest_of
from nlvideo.errors import VideoError
from nlvideo.video.file.trailer import read_trailer
from nlvideo.video.frame_folder import frame_names

# A stored run's identities depend on these three numbers, so they must never change.
_READ_WHOLE, _SAMPLES, _SAMPLE_BYTES = 512 << 10, 8, 32 << 10
_PLACEHOLDER_BYTES = 64 << 10  # failed downloads leave small files that are equal, yet no footage
Stretch = tuple[float, float]


class Identity(NamedTuple):
    digest: str = ""  # a prepared copy has its source's; it is empty if there is nothing to read
    own: str = ""  # a prepared copy's own
    size: int = 0  # bytes


def identify(path: Path) -> Identity:
    """A small file is read whole, and a large one at eight places, its two ends among them."""
    try:
        if path.is_dir():
            names = frame_names(path)
            places = sorted(set(np.linspace(0, len(names) - 1, _SAMPLES).astype(int).tolist()))
            own = digest_of(len(names), *(identify(path / names[n]).own for n in places))
            return Identity(own, own)
        if not path.is_file() or not (size := path.stat().st_size):
            return Identity()
        trailer = read_trailer(path)
        own = _sampled_digest(path, trailer.start if trailer else size)
    except (OSError, VideoError):  # whoever decodes it will name the cause
        return Identity()
    return Identity((trailer and trailer.origin) or own, own, size)


def by_name_and_size(name: str, size: int) -> str:
    """What stands for a digest in a version-1 run, which recorded nothing of the content."""
    return digest_of(nfc(name.rpartition("/")[2]).lstrip("'"), size)


class Seen:
    """The footage that some weights were trained on, through any chain of checkpoints."""

    def __init__(self) -> None:
        self._whole: set[str] = set()
        # By digest, and by whether they are counted in frames.
        self._parts: dict[tuple[str, bool], list[Stretch]] = defaultdict(list)
        self._merged: dict[tuple[str, bool], list[Stretch]] = {}

    def __bool__(self) -> bool:
        return bool(self._whole or self._parts)

    def add(self, video: Video, *digests: str) -> None:
        for digest in set(digests) - {""}:
            if video.is_whole:
                self._whole.add(digest)
            else:
                self._parts[digest, video.in_frames].append((video.start, min(video.end, 1e18)))
                self._merged.pop((digest, video.in_frames), None)

    def includes(self, dataset: Dataset, video: Video, identity: Identity) -> bool:
        """Whether any moment of this video was trained on."""
        if not self or not identity.digest:
            return False
        digests = {identity.digest, identity.own, by_name_and_size(video.name, identity.size)}
        try:
            found = any(self._overlaps(dataset, video, digest) for digest in digests)
            if found and identity.size < _PLACEHOLDER_BYTES:
                dataset.open(video)
        except VideoError:
            return False
        return found

    def to_plain(self) -> dict[str, Any]:
        parts = [[*key, self._stretches(key)] for key in sorted(self._parts)]
        return {"whole": "".join(sorted(self._whole)), "parts": parts}

    def add_stored(self, stored: dict[str, Any]) -> None:
        """Add what `to_plain` gave."""
        self._whole.update(re.findall(".{16}", stored["whole"]))
        for digest, in_frames, stretches in stored["parts"]:
            self._parts[digest, in_frames] += [(start, end) for start, end in stretches]
        self._merged.clear()

    def _overlaps(self, dataset: Dataset, video: Video, digest: str) -> bool:
        if digest in self._whole:
            return True
        for in_frames in False, True:
            if (digest, in_frames) in self._parts:
                stretches = self._stretches((digest, in_frames))
                start, end = _counted_in(in_frames, dataset, video)
                later = bisect_right(stretches, start + 1e-6, key=lambda stretch: stretch[1])
                if later < len(stretches) and stretches[later][0] < end - 1e-6:
                    return True
        return False

    def _stretches(self, key: tuple[str, bool]) -> list[Stretch]:
        if key not in self._merged:
            self._merged[key] = _merged(self._parts[key])
        return self._merged[key]


def _sampled_digest(path: Path, size: int) -> str:
    digest = hashlib.blake2b(size.to_bytes(8), digest_size=8)
    with path.open("rb", buffering=0) as file:
        if size <= _READ_WHOLE:
            digest.update(file.read(size))
        else:
            for sample in range(_SAMPLES):
                offset = (size - _SAMPLE_BYTES) * sample // (_SAMPLES - 1)
                digest.update(os.pread(file.fileno(), _SAMPLE_BYTES, offset))
    return digest.hexdigest()


def _merged(stretches: Iterable[Stretch]) -> list[Stretch]:
    merged: list[Stretch] = []
    for start, end in sorted(stretches):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _counted_in(frames: bool, dataset: Dataset, video: Video) -> Stretch:
    if video.in_frames == frames or video.is_whole:
        return video.start, video.end
    timeline = dataset.open(video).timeline
    if not frames:
        return timeline.seconds_of(video.start), timeline.seconds_of(video.end)
    start, end = np.searchsorted(timeline.times, [video.start - 1e-6, video.end - 1e-6]).tolist()
    return start, end
