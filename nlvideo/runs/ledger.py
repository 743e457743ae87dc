"""The footage of a training run: its split, what may be scored, and whether it has changed.

Only rank 0 keeps the ledger. On a large or slow disk, files are read while training is under way.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nlvideo.data.census import Census
from nlvideo.data.config import SplitName
from nlvideo.data.footage import Identity, Seen
from nlvideo.data.records import Dataset, Video, VideoList
from nlvideo.errors import counted, first_few
from nlvideo.events import warn
from nlvideo.runs.saved_split import fits, require_unchanged
from nlvideo.runs.split_file import (
    SEEN,
    Row,
    fingerprint,
    listing_fingerprint,
    write_rows,
)

_PATIENCE = 2.0  # seconds for which the first step waits for the census


class Settled(NamedTuple):
    """What is known once every file has been read."""

    scorable: dict[SplitName, VideoList]  # without the footage that was trained on
    left_out: dict[SplitName, int]
    trained_on: str  # for the weights' header
    fingerprints: dict[str, str]  # of each split, and the three of a run's record


class Ledger:
    def __init__(
        self,
        folder: Path,
        dataset: Dataset,
        seen: Seen,
        saved: list[Row] | None,
        *,
        score_seen: bool,
    ) -> None:
        """`seen` is what the starting weights were trained on, and `saved` is a resumed split."""
        self._folder, self._dataset, self._seen = folder, dataset, seen
        self._saved, self._score_seen = saved, score_seen
        self._census = Census(dataset.root, _Joined(list(dataset.splits.values())))
        self._settled: Settled | None = None

    def is_ready(self) -> bool:
        return self._census.is_done(_PATIENCE)

    def keep(self) -> None:
        """Make sure that the split is on disk, as it must be before the run's state is."""
        if self._census.is_done():
            self.settle()
        elif not self._saved:
            self._saved = [Row.of(split, video, None) for split, video, _ in self._entries()]
            write_rows(self._folder, self._saved)

    def verify(self, between: Callable[[], object] = lambda: None) -> None:
        self._census.finish(between)
        if self._saved:
            pairs = zip(self._saved, self._census, strict=True)
            require_unchanged(self._folder, [row for row, found in pairs if not fits(row, found)])

    def settle(self, between: Callable[[], object] = lambda: None) -> Settled:
        """It waits for the census, calling `between` meanwhile."""
        if self._settled is None:
            self.verify(between)
            self._settled = self._settle()
        return self._settled

    def close(self) -> None:
        self._census.close()

    def _settle(self) -> Settled:
        dataset, seen = self._dataset, self._seen
        leaked: dict[SplitName, list[bool]] = defaultdict(list)
        for split, video, identity in self._entries():  # the training split comes first
            if split == "train":
                seen.add(video, identity.digest, identity.own)
            counts = split == "train" or self._score_seen
            leaked[split].append(not counts and seen.includes(dataset, video, identity))
        marked = zip(self._entries(), chain(*leaked.values()), strict=True)
        write_rows(self._folder, (Row.of(SEEN * leak + s, v, i) for (s, v, i), leak in marked))
        scorable = {}
        for split, videos in dataset.splits.items():
            scorable[split] = videos.take(~np.array(leaked[split]))
            name_leaks(split, videos.take(np.array(leaked[split])), len(videos))
        fingerprints: dict[str, str] = {
            split: fingerprint((v, i) for s, v, i in self._entries() if s == split)
            for split in dataset.splits
        }
        record = {
            "fingerprint": "-".join(fingerprints.values()),
            "pool": f"{sum(int(part, 16) for part in fingerprints.values()) % 2**64:016x}",
            "listing": "-".join(map(listing_fingerprint, dataset.splits.values())),
        }
        left_out = {split: sum(marks) for split, marks in leaked.items()}
        return Settled(scorable, left_out, json.dumps(seen.to_plain()), {**fingerprints, **record})

    def _entries(self) -> Iterator[tuple[SplitName, Video, Identity]]:
        identities = iter(self._census)
        for split, videos in self._dataset.splits.items():
            yield from ((split, video, next(identities)) for video in videos)


def name_leaks(split: str, leaked: Sequence[Video], listed: int) -> None:
    if leaked:
        rest = "" if len(leaked) < listed else f" That leaves nothing in {split} to score."
        warn(
            f"Left out {counted(len(leaked), 'video')} of {split} whose footage the model is "
            f"trained on: {first_few([video.title for video in leaked], 3)}.{rest} "
            "data.score_seen=true would score such videos anyway."
        )


class _Joined(Sequence[Video]):
    """Several lists as one, without a copy."""

    def __init__(self, lists: list[VideoList]) -> None:
        self._lists = lists

    def __len__(self) -> int:
        return sum(map(len, self._lists))

    def __getitem__(self, number: int) -> Video:  # type: ignore[override]
        for videos in self._lists:
            if number < len(videos):
                return videos[number]
            number -= len(videos)
        raise IndexError(number)
