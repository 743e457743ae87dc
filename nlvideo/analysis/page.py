"""The parts of a report's page. It needs no other file, and users' text stays text in it."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from string import Template

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from nlvideo.analysis.comparison import Comparison
from nlvideo.figures import rendered

_MAX_CURVES, _MAX_POINTS = 20, 500


def document(comparison: Comparison, sections: Iterable[str]) -> str:
    keys = table(("key", "value"), comparison.common.items())
    title = "The run's keys" if len(comparison.runs) == 1 else "Keys that all runs share"
    body = [*sections, f"<details><summary>{title}</summary>{keys}</details>"]
    template = Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    return template.substitute(body="\n".join(body))


def heading(text: str, level: int = 2) -> str:
    return f'<h{level} dir="auto">{escape(text)}</h{level}>'


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def cell(text: object, tag: str = "td", style: str = "") -> str:
    styled = f' style="{style}"' if style else ""
    return f"<{tag}{styled}><bdi>{escape(str(text))}</bdi></{tag}>"


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [[cell(title, "th") for title in header], *(map(cell, row) for row in rows)]
    return "<table>" + "\n".join(f"<tr>{''.join(line)}</tr>" for line in lines) + "</table>"


def image(content: bytes, kind: str, description: str) -> str:
    data = base64.b64encode(content).decode()
    return f'<img alt="{escape(description)}" src="data:image/{kind};base64,{data}">'


def figure_image(figure: Figure, description: str) -> str:
    return image(rendered(figure, "svg"), "svg+xml", description)


def learning_curves(comparison: Comparison) -> list[str]:
    """Means over each recipe's runs, with a band of one standard deviation."""
    score = next(iter(comparison.scores), "top1")
    best = sorted(comparison.recipes, key=lambda recipe: -(recipe.mean(score) or 0))[:_MAX_CURVES]
    figure = Figure(figsize=(10, 3.6))
    panels = {"training loss": ("loss",), "validation score, %": ("val_top1", "val_map")}
    for axes, (title, names) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.set(title=title, xlabel="step")
        for number, recipe in enumerate(best):
            if not (curves := [curve for run in recipe.runs if (curve := run.curve(*names))]):
                continue
            steps = list(min(curves, key=max))  # folds, and unfinished runs, differ in length
            steps = steps[:: len(steps) // _MAX_POINTS + 1]
            values = np.array([np.interp(steps, list(c), list(c.values())) for c in curves])
            colour = "black" if recipe.is_baseline else colormaps["tab10"](number % 10)
            label = ", ".join(
                text for text in recipe.keys.values() if text not in ("", "none", "non-local")
            )
            style = {
                "linestyle": "-" if number < 10 else "--",
                "marker": "." if len(steps) < 20 else "",
            }
            axes.plot(steps, mean := values.mean(0), label=f" {label}", color=colour, **style)
            if len(curves) > 1:
                spread = values.std(0, ddof=1)
                axes.fill_between(
                    steps, mean - spread, mean + spread, color=colour, alpha=0.15, lw=0
                )
    if not figure.axes[0].lines:
        return []
    if len(best) > 1:
        title = ", ".join(column for column in comparison.columns if column != "network")
        title += f" (the best {_MAX_CURVES})" * (len(best) < len(comparison.recipes))
        legend = figure.axes[0].get_legend_handles_labels()
        figure.legend(
            *legend, title=title, loc="upper center", bbox_to_anchor=(0.5, -0.02), ncols=3
        )
    sections = [heading("Learning curves"), figure_image(figure, "learning curves")]
    if any(len(recipe.runs) > 1 for recipe in best):
        sections.append(paragraph("A band is one standard deviation to each side of the mean."))
    return sections
