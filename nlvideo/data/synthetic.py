"""The demo's videos: do two discs, never on screen together, have the same colour?

Every colour is equally likely at every moment in both classes, so summing what single frames show
cannot tell them apart.
"""

from itertools import cycle, product
from pathlib import Path

import numpy as np

from nlvideo.events import Progress, emit
from nlvideo.video.encode import write_pictures
from nlvideo.video.picture import Pixels

SIDE, FRAMES, FPS = 64, 8, 8
_COLOURS = ((230, 50, 50), (50, 210, 70), (60, 100, 240), (240, 220, 60))
_VIDEOS_PER_CLASS = {"train": 192, "val": 24, "test": 96}


def write_demo_videos(root: Path) -> None:
    videos = demo_videos()
    for seed, (name, colours) in enumerate(videos.items()):
        if not (root / name).exists():
            write_pictures(root / name, _pictures(colours, np.random.default_rng(seed)), FPS)
        emit(Progress("write videos", seed + 1, len(videos)))


def demo_videos() -> dict[str, tuple[tuple[int, ...], ...]]:
    """The colours of the two discs, by each video's name."""
    pairs = list(product(_COLOURS, repeat=2))
    classes = {
        "same": [pair for pair in pairs if pair[0] == pair[1]],
        "different": [pair for pair in pairs if pair[0] != pair[1]],
    }
    return {
        f"{split}/{label}/{split}_{number:03d}.mp4": colours
        for split, count in _VIDEOS_PER_CLASS.items()
        for label, choices in classes.items()
        for number, colours in zip(range(count), cycle(choices))
    }


def _pictures(colours: tuple[tuple[int, ...], ...], random: np.random.Generator) -> Pixels:
    pictures = np.full((FRAMES, SIDE, SIDE, 3), random.integers(30, 60), np.uint8)
    y, x = np.ogrid[:SIDE, :SIDE]
    # The empty frames between them keep the network's temporal pool from seeing both at once.
    for colour, frames in zip(colours, ((0, 1), (6, 7)), strict=True):
        centre = random.uniform(20, SIDE - 20, 2)
        velocity = random.uniform(-2, 2, 2)
        radius = random.uniform(9, 12)
        for step, frame in enumerate(frames):
            row, column = centre + step * velocity
            pictures[frame][np.hypot(y - row, x - column) < radius] = colour
    return pictures
