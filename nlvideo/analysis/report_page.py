"""A report as one HTML page that needs no other file."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from statistics import fmean
from string import Template

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from nlvideo.analysis.figures import drawing, rendered
from nlvideo.analysis.report import Group, Report
from nlvideo.files import write_text

_MAX_CURVES = 20
_MAX_MAPS = 12


@drawing()
def write_page(report: Report, path: Path) -> None:
    protocols = escape("; ".join(report.protocols) or "nothing has finished")
    sections = [
        f"<p>Scores in %: mean ± standard deviation over seeds. Tested on {protocols}.</p>",
        _table(*report.texts()),
    ]
    if problems := [(str(run.path), run.state, run.error or "") for run in report.problems]:
        sections += ["<h2>Failed and unfinished</h2>", _table(("run", "state", "cause"), problems)]
    if maps := [_image(figure, "heat map") for figure in _heat_maps(report)]:
        sections += ["<h2>Function against placement</h2>", *maps]
    if curves := _curves(report):
        sections += ["<h2>Learning curves</h2>", _image(curves, "learning curves")]
    shared = _table(("key", "value"), report.common.items())
    sections.append(f"<details><summary>Keys that all runs share</summary>{shared}</details>")
    template = Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    write_text(path, template.substitute(body="\n".join(sections)))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>\n"

    return f"<table>{row(header, 'th')}{''.join(row(cells, 'td') for cells in rows)}</table>"


def _image(figure: Figure, description: str) -> str:
    data = base64.b64encode(rendered(figure, "svg")).decode()
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{data}">'


def _curves(report: Report) -> Figure | None:
    """Means over seeds, for the best recipes."""
    score = next(iter(report.scores), "top1")
    groups = sorted(report.groups, key=lambda group: -(group.mean(score) or 0))[:_MAX_CURVES]
    figure = Figure(figsize=(10, 3.6))
    panels = {"training loss": ("loss",), "validation score, %": ("val_top1", "val_map")}
    for axes, (title, names) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.set(title=title, xlabel="step")
        for number, group in enumerate(groups):
            points = defaultdict(list)
            for run in group.runs:
                for step, value in run.curve(*names).items():
                    points[step].append(value)
            steps = sorted(points)[:: len(points) // 500 + 1]
            axes.plot(
                steps,
                [fmean(points[step]) for step in steps],
                label=" " + (", ".join(group.keys.values()) or "all runs"),
                color=colormaps["tab10"](number % 10),
                linestyle="-" if number < 10 else "--",
                marker="." if len(steps) < 20 else None,
            )
    if not any(np.size(line.get_xdata()) for line in figure.axes[0].lines):
        return None
    title = ", ".join(report.columns) + (
        f" (the best {_MAX_CURVES})" * (len(groups) < len(report.groups))
    )
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, title=title, loc="upper center", bbox_to_anchor=(0.5, -0.02), ncols=3)
    return figure


def _heat_maps(report: Report) -> Iterator[Figure]:
    """One map for each value of the other keys, so that nothing but seeds is averaged."""
    across = next((key for key in ("nl.at", "nl.extent") if key in report.columns), "nl.at")
    if not report.scores or not {"nl.f", across} & set(report.columns):
        return
    score, others = report.scores[0], [key for key in report.columns if key not in ("nl.f", across)]
    maps: dict[str, dict[tuple[str, str], Group]] = defaultdict(dict)
    for group in report.groups:
        keys = report.common | group.keys
        if group.values(score) and "nl.f" in keys:
            title = ", ".join(f"{key}={keys[key]}" for key in others)
            maps[title][keys["nl.f"], keys[across]] = group
    means = [mean for group in report.groups if (mean := group.mean(score)) is not None]
    for title, cells in list(maps.items())[:_MAX_MAPS]:
        rows, columns = (sorted(set(side)) for side in zip(*cells, strict=True))
        values = np.full((len(rows), len(columns)), np.nan)
        for (f, place), group in cells.items():
            values[rows.index(f), columns.index(place)] = group.mean(score)
        figure = Figure(figsize=(1 + 1.1 * len(columns), 0.6 + 0.55 * len(rows)))
        axes = figure.subplots()
        axes.imshow(values, cmap="Blues", vmin=min(means), vmax=max(means), aspect="auto")
        axes.set(title=f"{score}, %  {title}", xlabel=across, ylabel="nl.f")
        axes.set_xticks(range(len(columns)), columns)
        axes.set_yticks(range(len(rows)), rows)
        for y, x in np.argwhere(np.isfinite(values)):
            colour = "white" if values[y, x] > 0.4 * min(means) + 0.6 * max(means) else "black"
            axes.text(x, y, f"{values[y, x]:.1f}", ha="center", va="center", color=colour)
        yield figure
