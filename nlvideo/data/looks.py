"""Clips that look alike, which are most likely of one recording or one camera."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nlvideo.data.records import Dataset, Video
from nlvideo.data.sampling import part_of
from nlvideo.data.workers import usable_cores
from nlvideo.errors import VideoError
from nlvideo.events import Progress, emit
from nlvideo.video.picture import Window
from nlvideo.video.read import Request, read

MAX_COMPARED = 5000  # videos
ALIKE = 0.7  # the cosine of two looks
_SIDE, _BLUR, _ENLARGED = 16, 5, 4
_FLAT = 0.5  # grey levels; a picture with less detail than this looks like nothing
Looks = NDArray[np.float32]  # a unit vector for each video, or zeros


def looks_of(dataset: Dataset, videos: Sequence[Video]) -> Looks:
    looks = []
    with ThreadPoolExecutor(2 * usable_cores()) as pool:
        try:
            for look in pool.map(partial(_look, dataset), videos):
                looks.append(look)
                emit(Progress("compare looks", len(looks), len(videos)))
        finally:
            pool.shutdown(cancel_futures=True)
    return np.array(looks, np.float32).reshape(len(videos), (_SIDE - _BLUR + 1) ** 2)


def clusters(looks: Looks, threshold: float) -> Iterator[list[int]]:
    """The sets of videos that a chain of look-alikes connects."""
    alike = looks @ looks.T > threshold
    unvisited = np.ones(len(looks), bool)
    for first in range(len(looks)):
        if unvisited[first]:
            unvisited[first], members = False, [first]
            for member in members:
                found = np.flatnonzero(alike[member] & unvisited)
                unvisited[found] = False
                members += found.tolist()
            yield members


def _look(dataset: Dataset, video: Video) -> NDArray[np.float64]:
    """The first frame's detail: a tiny grey copy, less its local mean, without its border."""
    try:
        source, side = dataset.open(video), _SIDE * _ENLARGED
        request = Request([part_of(source, video).first], Window.whole((side, side)))
        (pixels,) = read(source, [request])
    except VideoError:  # whoever needs its frames will name the cause
        return np.zeros((_SIDE - _BLUR + 1) ** 2)
    grey = pixels.reshape(_SIDE, _ENLARGED, _SIDE, _ENLARGED, 3).mean((1, 3, 4))
    around = sliding_window_view(grey, (_BLUR, _BLUR))
    detail = (around[..., _BLUR // 2, _BLUR // 2] - around.mean((2, 3))).ravel()
    detail -= detail.mean()
    return detail / np.linalg.norm(detail) if detail.std() > _FLAT else np.zeros_like(detail)
