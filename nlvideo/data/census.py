"""Identify every video of a data set, on threads, so that training need not wait for it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from nlvideo.data.footage import Identity, identify
from nlvideo.data.records import Video
from nlvideo.events import Progress, emit

_THREADS = 16  # a network disk answers many requests at once


class Census:
    def __init__(self, root: Path, videos: Sequence[Video]) -> None:
        self._videos, self._abandoned = videos, threading.Event()
        self._found = np.zeros(len(videos), [("digest", "S16"), ("own", "S16"), ("size", "i8")])
        self._identify = lru_cache(4096)(lambda name: identify(root / name))  # parts share a file
        self._pool = ThreadPoolExecutor(_THREADS)

    @cached_property
    def _chunks(self) -> list[Future[None]]:
        """The threads start when first asked for, because they would slow a run's set-up."""
        total = len(self._videos)
        size = min(total // _THREADS + 1, 1000)
        return [
            self._pool.submit(self._count, range(first, min(first + size, total)))
            for first in range(0, total, size)
        ]

    def is_done(self, patience: float = 0) -> bool:
        return not wait(self._chunks, patience).not_done

    def finish(self, between: Callable[[], object] = lambda: None) -> None:
        """Wait for it, calling `between` now and then."""
        while not self.is_done(patience=0.5):
            between()
            done = sum(chunk.done() for chunk in self._chunks) * len(self._videos)
            emit(Progress("identify videos", done // len(self._chunks), len(self._videos)))
        emit(Progress("identify videos", len(self._videos), len(self._videos)))
        for chunk in self._chunks:
            chunk.result()

    def __getitem__(self, number: int) -> Identity:
        digest, own, size = self._found[number].item()
        return Identity(digest.decode(), own.decode(), size)

    def __iter__(self) -> Iterator[Identity]:
        return map(self.__getitem__, range(len(self._videos)))

    def close(self) -> None:
        self._abandoned.set()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _count(self, numbers: range) -> None:
        for number in numbers:
            if self._abandoned.is_set():
                return
            if not (video := self._videos[number]).missing:
                self._found[number] = self._identify(video.name)


def identities_of(root: Path, videos: Sequence[Video]) -> list[Identity]:
    census = Census(root, videos)
    try:
        census.finish()
        return list(census)
    finally:
        census.close()
