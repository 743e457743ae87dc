"""Where a block looks: its weights for chosen queries, placed on the clip's frames and pixels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nlvideo.clips import Views
from nlvideo.data.records import Video
from nlvideo.data.sampling import part_of
from nlvideo.data.views import plan_views, read_views
from nlvideo.errors import UserError, require_choice, require_path, require_range
from nlvideo.models.classifier import Classifier
from nlvideo.nn.insert import blocks_of
from nlvideo.video.read import open_source
from nlvideo.video.timeline import Display

ARROWS = 20
Point = tuple[float, float, float]  # frame of the clip, y, x; pixels are those of `frames`


@dataclass(frozen=True)
class Grid:
    """Cell (t, y, x) of a feature map is centred on `origin + step * cell` of the clip."""

    origin: NDArray[np.float64]
    step: NDArray[np.float64]

    def centre(self, cell: tuple[int, ...]) -> Point:
        t, y, x = (self.origin + self.step * cell).tolist()
        return t, y, x

    def cell(self, point: Point, shape: tuple[int, ...]) -> tuple[int, int, int]:
        nearest = np.floor((point - self.origin) / self.step + 0.5).astype(int)
        t, y, x = nearest.clip(0, np.array(shape) - 1).tolist()
        return t, y, x


@dataclass(frozen=True)
class Query:
    point: Point
    weights: NDArray[np.float32]  # (T', H', W'), on the grid of keys
    strongest: list[tuple[Point, float]]  # by size, since a dot product's may be negative


@dataclass(frozen=True, kw_only=True)
class Attention:
    frames: NDArray[np.uint8]  # (T, H, W, 3)
    seconds: list[float]
    keys: Grid
    queries: list[Query]
    caption: str


def find_attention(
    model: Classifier,
    video: Path,
    *,
    site: str | None = None,
    point: Point | None = None,
    count: int = 2,
    start: float | None = None,
) -> Attention:
    """Look at one clip: the middle one, or that from `start` seconds.

    `point` is a frame of the clip and a pixel of the video as displayed. Without it, the `count`
    queries are those that stand out, and whose non-local sum most moves the predicted class.
    """
    require_path("The video", video)
    require_range("--queries", count, 1, 8)
    if not (blocks := blocks_of(model)):
        raise UserError("This model has no non-local block, so no attention. Choose one that has.")
    require_choice("--block", site := site or list(blocks)[-1], blocks)
    block, clip = blocks[site], model.spec.clip
    source, wanted = open_source(video), Video(str(video))
    if start is not None:
        require_range("--start", start, 0)
        wanted = wanted._replace(start=start, end=start + clip.seconds)
    views = Views(clips=1, crops=1 if model.spec.backbone.fixed_side else "full")
    plan = plan_views(source.timeline, part_of(source, wanted), clip, views)
    frames = read_views(source, plan)[plan.clips[0]]
    features, relevance, verdict = _run(model, site, frames)
    grid = Grid(*map(np.array, model.grid(site, frames.shape[:3], relevance.shape)))
    pool = np.array([1, *(min(side, 1 + block.pooled) for side in relevance.shape[1:])])
    keys = Grid(grid.origin + grid.step * (pool - 1) / 2, grid.step * pool)
    if point is None:
        cells = _well_chosen(relevance, count)
    else:
        on_frames = _on_frames(point, source.timeline.display, clip.scaled_side, frames.shape)
        cells = [grid.cell(on_frames, relevance.shape)]
    queries = []
    for cell in cells:
        weights = block.weights(features, cell)[0].detach().numpy()
        order = np.argsort(-np.abs(weights), axis=None, stable=True)[:ARROWS]
        places = [tuple(place) for place in np.transpose(np.unravel_index(order, weights.shape))]
        strongest = [(keys.centre(p), float(weights[p])) for p in places if weights[p]]
        queries.append(Query(grid.centre(cell), weights, strongest))
    return Attention(
        frames=frames.numpy(),
        seconds=source.timeline.times[plan.numbers[plan.clips[0]]].tolist(),
        keys=keys,
        queries=queries,
        caption=f"{site}, {block.options.f}, {block.options.extent}. Prediction: {verdict}",
    )


def _run(model: Classifier, site: str, frames: Tensor) -> tuple[Tensor, Tensor, str]:
    """The block's input, each position's relevance, and that prediction."""
    seen: list[Tensor] = []

    def record(_: object, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        seen.extend([inputs[0].detach(), output.detach().requires_grad_()])
        return seen[1].clone()

    block = blocks_of(model)[site]
    with block.register_forward_hook(record), torch.enable_grad():
        features = model.features(model.normalise(frames[None]))
        probabilities = model.score(features)[0].detach()
        best = int(probabilities.argmax())
        logits = model.logits(features)[0]
        (gradient,) = torch.autograd.grad(logits[best] - logits.mean(), seen[1])
    before, after, gradient = map(block.patches, (seen[0], seen[1].detach(), gradient))
    gain = (gradient * (after - before)).sum(1)[0]
    distinctness = (before - before.mean((2, 3, 4), keepdim=True)).square().sum(1)[0]
    relevance = gain.abs() * distinctness if gain.any() else distinctness
    return seen[0], relevance, f"{model.classes[best]} ({probabilities[best]:.0%})"


def _well_chosen(relevance: Tensor, count: int) -> list[tuple[int, int, int]]:
    """The most relevant cells, no two of them neighbours."""
    cells: list[tuple[int, int, int]] = []
    left = relevance.numpy().copy()
    if min(left.shape[1:]) >= 5:  # cells on the rim mostly see the padding
        left[:, [0, -1]] = left[:, :, [0, -1]] = -np.inf
    while len(cells) < count and np.isfinite(left).any():
        t, y, x = map(int, np.unravel_index(left.argmax(), left.shape))
        cells.append((t, y, x))
        left[t, max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3] = -np.inf
    return cells


def _on_frames(point: Point, display: Display, short_side: int, shape: torch.Size) -> Point:
    height, width = display.scaled(short_side)
    require_range("The query's frame", point[0], 0, shape[0] - 1)
    placed = []
    for name, value, stored, scaled, kept in (
        ("The query's y", point[1], display.height, height, shape[1]),
        ("The query's x", point[2], display.width, width, shape[2]),
    ):
        margin = round((scaled - kept) // 2 * stored / scaled)  # cut from a very long frame
        require_range(name, value, margin, stored - 1 - margin)
        placed.append((value + 0.5) * scaled / stored - 0.5 - (scaled - kept) // 2)
    return point[0], placed[0], placed[1]
