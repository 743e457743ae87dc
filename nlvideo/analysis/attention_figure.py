"""Draw attention: the paper's arrows and heat maps, as one picture or as a film."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nlvideo.analysis.attention import Attention, Point, Query
from nlvideo.figures import drawing, font_for, save_png
from nlvideo.video.encode import write_pictures

_GAP = 0.04  # between frames, as a share of their width
_FILM_FPS = 2


@drawing()
def draw_attention(attention: Attention, path: Path) -> None:
    if path.suffix.lower() == ".mp4":
        write_pictures(path, _film(attention), _FILM_FPS)
    else:
        save_png(_strips(attention), path)


def _strips(attention: Attention) -> Figure:
    """For each query, a row of arrows and a row of heat maps; a column for each step in time."""
    _, height, width, _ = attention.frames.shape
    steps = len(attention.queries[0].weights)
    pitch = width * (1 + _GAP)
    shown = [_frame_of(attention, step) for step in range(steps)]
    rows = 2 * len(attention.queries)
    inches = min(2.4 * width / height, 30 / steps)
    figure = Figure(figsize=(inches * steps, rows * inches * height / pitch * 1.04))
    all_axes = figure.subplots(rows, 1, gridspec_kw={"hspace": 0.04})

    def place(point: Point) -> tuple[float, float]:
        return _step_of(attention, point[0]) * pitch + point[2], point[1]

    for query, arrows, heat in zip(attention.queries, all_axes[::2], all_axes[1::2], strict=True):
        for step, frame in enumerate(shown):
            _show_frame(arrows, attention.frames[frame], step * pitch)
            _show_frame(heat, attention.frames[frame], step * pitch)
            _show_heat(heat, attention, query, step, step * pitch)
        _show_arrows(arrows, place(query.point), [(place(p), w) for p, w in query.strongest], query)
        _show_arrows(heat, place(query.point), [], query)
        for axes, label in (arrows, "strongest"), (heat, "all weights"):
            _frame_axes(axes, steps * pitch - _GAP * width, height)
            axes.set_ylabel(label)
    all_axes[0].set_title(attention.caption, loc="left", font=_font(attention))
    times = [f"{attention.seconds[frame]:.2f} s" for frame in shown]
    all_axes[-1].set_xticks([step * pitch + width / 2 for step in range(steps)], times)
    return figure


def _film(attention: Attention) -> Iterator[NDArray[np.uint8]]:
    """Each frame of the clip with the first query's arrows into it, beside its heat map."""
    _, height, width, _ = attention.frames.shape
    query, pitch = attention.queries[0], width * (1 + _GAP)
    figure = Figure(figsize=(2 * round(384 * pitch / height) / 128, 416 / 128), dpi=128)
    canvas = FigureCanvasAgg(figure)
    axes = figure.add_axes((0, 0, 1, 384 / 416))
    for number, frame in enumerate(attention.frames):
        axes.clear()
        step = _step_of(attention, number)
        _show_frame(axes, frame, 0)
        _show_frame(axes, frame, pitch)
        _show_heat(axes, attention, query, step, pitch)
        here = [((p[2], p[1]), w) for p, w in query.strongest if _step_of(attention, p[0]) == step]
        _show_arrows(axes, (query.point[2], query.point[1]), here, query)
        _frame_axes(axes, pitch + width, height)
        asked = attention.seconds[_frame_of(attention, _step_of(attention, query.point[0]))]
        title = f" {attention.seconds[number]:.2f} s; query at {asked:.2f} s. {attention.caption}"
        axes.set_title(title, loc="left", font=_font(attention), fontsize=8)
        canvas.draw()
        yield np.array(canvas.buffer_rgba())[..., :3]


def _font(attention: Attention) -> Path:
    return Path(str(font_for(attention.caption) or font_for("")))


def _frame_of(attention: Attention, step: int) -> int:
    return min(int(attention.keys.centre((step, 0, 0))[0]), len(attention.frames) - 1)


def _step_of(attention: Attention, frame: float) -> int:
    return attention.keys.cell((frame, 0, 0), attention.queries[0].weights.shape)[0]


def _show_frame(axes: Axes, frame: NDArray[np.uint8], left: float) -> None:
    height, width, _ = frame.shape
    axes.imshow(frame, extent=(left - 0.5, left + width - 0.5, height - 0.5, -0.5))


def _show_heat(axes: Axes, attention: Attention, query: Query, step: int, left: float) -> None:
    _, height, width, _ = attention.frames.shape
    keys = attention.keys
    weights = query.weights / (np.abs(query.weights).max() or 1)
    rows = [keys.cell((0, y, 0), weights.shape)[1] for y in range(height)]
    columns = [keys.cell((0, 0, x), weights.shape)[2] for x in range(width)]
    axes.imshow(
        weights[step][np.ix_(rows, columns)],
        extent=(left - 0.5, left + width - 0.5, height - 0.5, -0.5),
        cmap="coolwarm" if weights.min() < 0 else "inferno",
        clim=(-1 if weights.min() < 0 else 0, 1),
        alpha=0.65,
    )


def _show_arrows(
    axes: Axes,
    origin: tuple[float, float],
    targets: list[tuple[tuple[float, float], float]],
    query: Query,
) -> None:
    for target, weight in reversed(targets):
        strength = abs(weight / query.strongest[0][1])
        style = {
            "arrowstyle": "-|>",
            "color": "#ff4fd8" if weight > 0 else "#35d0ff",
            "linewidth": 0.5 + 1.5 * strength,
            "alpha": 0.3 + 0.7 * strength,
            "shrinkA": 0,
            "shrinkB": 0,
        }
        axes.annotate("", target, origin, arrowprops=style)
    axes.plot(*origin, "o", color="white", markeredgecolor="black", markersize=7, zorder=5)


def _frame_axes(axes: Axes, width: float, height: float) -> None:
    axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5), xticks=[], yticks=[])
    axes.set_frame_on(False)
