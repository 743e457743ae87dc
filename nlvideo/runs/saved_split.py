"""Find the videos of a saved split again, so that a run resumes on exactly what it began with."""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from nlvideo.data.census import identities_of
from nlvideo.data.config import SPLITS
from nlvideo.data.footage import Identity
from nlvideo.data.records import Dataset, VideoList
from nlvideo.errors import first_few
from nlvideo.runs.record import another_run
from nlvideo.runs.split_file import Row, read_rows

_CHECKED_FIRST = 2000  # videos whose content is compared before the first step; the rest follow


def saved_split(folder: Path, dataset: Dataset, *, drawn: bool) -> tuple[Dataset, list[Row]]:
    """The data in the order and the splits that the run began with, even if files were renamed.

    If the split was not `drawn` by us, each video must also be in the split that it was in.
    """
    rows = list(read_rows(folder))
    pool = VideoList(chain(*dataset.splits.values()))
    splits = [split for split, videos in dataset.splits.items() for _ in range(len(videos))]
    now = [Row.of("" if drawn else split, v, None) for split, v in zip(splits, pool, strict=True)]
    then = [row._replace(split="" if drawn else row.own_split) for row in rows]
    places = _paired([row[:3] for row in then], [[row[:3]] for row in now])
    if len(rows) != len(pool) or -1 in places or _sample_differs(dataset, rows, pool, places):
        identities = identities_of(dataset.root, pool)
        options = [_identifiers(row, found) for row, found in zip(now, identities, strict=True)]
        places = _paired([_identifier(row) for row in then], options)
        unmatched = [row for row, place in zip(rows, places, strict=True) if place < 0]
        require_unchanged(folder, unmatched + [now[n] for n in set(range(len(now))) - set(places)])
    pool = pool.take(np.array(places, np.intp))
    if any(row.group for row in rows):
        pool = pool.regrouped([row.group for row in rows])
    names = np.array([row.own_split for row in rows])
    restored = {split: pool.take(names == split) for split in SPLITS if split in names}
    return replace(dataset, splits=restored, unsplit=False), rows


def _sample_differs(dataset: Dataset, rows: list[Row], pool: VideoList, places: list[int]) -> bool:
    sample = range(0, len(rows), len(rows) // _CHECKED_FIRST + 1)
    identities = identities_of(dataset.root, [pool[places[number]] for number in sample])
    return not all(fits(rows[n], found) for n, found in zip(sample, identities, strict=True))


def fits(row: Row, identity: Identity) -> bool:
    """Without a digest, as in version 1, a file is known by its name and its size."""
    if row.footage:
        return row.footage in (identity.digest, identity.own)
    return row.bytes in ("", str(identity.size))


def _identifier(row: Row) -> Hashable:
    if row.footage:
        return row.split, row.label, row.footage, row.as_video[4:]
    return row.split, row.label, row.video, row.bytes


def _identifiers(row: Row, identity: Identity) -> list[Hashable]:
    """Every way in which a saved row could mean this video."""
    by_content = (row._replace(footage=digest) for digest in {identity.digest, identity.own} - {""})
    return [*map(_identifier, (*by_content, row._replace(bytes=str(identity.size)), row))]


def _paired(wanted: Sequence[Hashable], offered: Sequence[Sequence[Hashable]]) -> list[int]:
    """For each wanted key, the place of an offer that has it, or -1. No offer serves twice."""
    by_key: dict[Hashable, deque[int]] = defaultdict(deque)
    if len(wanted) == len(offered) and all(
        k in keys for k, keys in zip(wanted, offered, strict=True)
    ):
        return list(range(len(wanted)))
    for place, keys in enumerate(offered):
        for key in keys:
            by_key[key].append(place)
    places, used = [], set()
    for key in wanted:
        candidates = by_key[key]
        while candidates and candidates[0] in used:
            candidates.popleft()
        places.append(candidates.popleft() if candidates else -1)
        used.add(places[-1])
    return places


def require_unchanged(folder: Path, differing: list[Row]) -> None:
    if differing:
        names = first_few(sorted({row.video for row in differing}), 3)
        raise another_run(folder, f"the videos or their labels have changed ({names})")
