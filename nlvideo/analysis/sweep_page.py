"""The page that compares several runs."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from nlvideo.analysis import page, tables
from nlvideo.analysis.comparison import Comparison, Recipe
from nlvideo.figures import drawing

_MAX_MAPS = 12
_MIN_RANGE = 10.0  # points; on a narrower scale, differences that are noise would look large


@drawing()
def sweep_page(comparison: Comparison) -> str:
    sections = [page.paragraph(comparison.caption), page.table(*tables.as_text(comparison))]
    if problems := [
        (run.path, run.state, run.error or "") for run in comparison.runs if not run.results
    ]:
        sections += [
            page.heading("Failed and unfinished"),
            page.table(("run", "state", "cause"), problems),
        ]
    if maps := [page.figure_image(figure, "heat map") for figure in _heat_maps(comparison)]:
        sections += [page.heading("Function against placement"), *maps]
    return page.document(comparison, [*sections, *page.learning_curves(comparison)])


def colour_range(recipes: list[Recipe], score: str) -> tuple[float, float]:
    """It spans at least ten points, and six times the usual spread between seeds."""
    means = [mean for recipe in recipes if (mean := recipe.mean(score)) is not None]
    noise = fmean(
        [spread for recipe in recipes if (spread := recipe.spread(score)) is not None] or [0]
    )
    span = min(max(max(means) - min(means), _MIN_RANGE, 6 * noise), 100)
    low = min(max((min(means) + max(means) - span) / 2, 0), 100 - span)
    return low, low + span


def _heat_maps(comparison: Comparison) -> Iterator[Figure]:
    """One map for each value of the other keys, so that nothing but repeats is averaged."""
    columns, scores = comparison.columns, comparison.scores
    with_blocks = [
        r for r in comparison.recipes if scores and r.values(scores[0]) and "nl.f" in r.runs[0].keys
    ]
    varies = [
        key
        for key in ("nl.at", "nl.extent", "nl.f")
        if len({r.runs[0].keys[key] for r in with_blocks}) > 1
    ]
    if not varies:
        return
    across = varies[0] if varies[0] != "nl.f" else "nl.at"
    others = [key for key in columns if key not in ("network", "nl.f", across)]
    others = [key for key in others if len({recipe.keys[key] for recipe in with_blocks}) > 1]
    maps: dict[str, dict[tuple[str, str], Recipe]] = defaultdict(dict)
    for recipe in with_blocks:
        keys = recipe.runs[0].keys
        maps[", ".join(f"{key}={keys.get(key)}" for key in others)][keys["nl.f"], keys[across]] = (
            recipe
        )
    for title, cells in list(maps.items())[:_MAX_MAPS]:
        like = next(iter(cells.values())).keys
        baselines = [
            f"baseline {tables.score_text(recipe, scores[0])}"
            for recipe in comparison.recipes
            if recipe.is_baseline
            and all(recipe.keys[key] in ("", like[key]) for key in others if key != "nl.at")
        ]
        figure = _heat_map(cells, scores[0], colour_range(comparison.recipes, scores[0]))
        figure.axes[0].set(title="; ".join(filter(None, [title, *baselines[:1]])), xlabel=across)
        yield figure


def _heat_map(
    cells: dict[tuple[str, str], Recipe], score: str, limits: tuple[float, float]
) -> Figure:
    rows, columns = (sorted(set(side)) for side in zip(*cells, strict=True))
    figure = Figure(figsize=(2 + 1.2 * len(columns), 0.8 + 0.55 * len(rows)))
    axes = figure.subplots()
    values = np.full((len(rows), len(columns)), np.nan)
    for (function, place), recipe in cells.items():
        y, x = rows.index(function), columns.index(place)
        values[y, x] = recipe.mean(score)
        colour = "white" if values[y, x] > 0.4 * limits[0] + 0.6 * limits[1] else "black"
        axes.text(x, y, tables.score_text(recipe, score), ha="center", va="center", color=colour)
    picture = axes.imshow(values, cmap="Blues", clim=limits, aspect="auto")
    figure.colorbar(picture, label=f"{score}, %")
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_ylabel("nl.f")
    return figure
