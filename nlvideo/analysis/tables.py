"""A comparison as a table: for machines, for people, and for a paper."""

import json
import re
from collections.abc import Sequence
from typing import Any

from nlvideo.analysis.comparison import NUMBER, Comparison, Recipe, State

MARK = "Written by nlvideo report."
_STATES: tuple[State, ...] = "finished", "failed", "unfinished"
_COSTS = {  # each one's title and unit, by its place in the results
    ("model", "parameters"): ("M params", 1e6),
    ("model", "multiply_adds"): ("G mult-adds", 1e9),
    ("training", "clips_per_second"): ("clips/s", 1),
}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "\n": " ",
}
_LATEX |= {"[": "{[}", "*": "{*}"} | {character: f"\\{character}" for character in "&%$#_{}"}
Table = tuple[list[str], list[list[str]]]


def as_rows(comparison: Comparison) -> list[dict[str, Any]]:
    rows = []
    for recipe in comparison.recipes:
        row = {key: text if key == "split" else _typed(text) for key, text in recipe.keys.items()}
        row |= {state: recipe.count(state) for state in _STATES}
        for name in comparison.scores:
            row |= {f"{name}_mean": recipe.mean(name), f"{name}_std": recipe.spread(name)}
        rows.append(row | {path[1]: recipe.mean(*path) for path in _COSTS})
    return rows


def as_text(comparison: Comparison) -> Table:
    rows = []
    for recipe in comparison.recipes:
        others = [f"{count} {state}" for state in _STATES[1:] if (count := recipe.count(state))]
        runs = ", ".join([str(recipe.count("finished")), *others])
        scores = [score_text(recipe, name) for name in comparison.scores]
        means = [(recipe.mean(*path), unit) for path, (_, unit) in _COSTS.items()]
        costs = ["-" if mean is None else f"{mean / unit:.4g}" for mean, unit in means]
        rows.append([*(text or "-" for text in recipe.keys.values()), runs, *scores, *costs])
    titles = [title for title, _ in _COSTS.values()]
    return [*comparison.columns, "runs", *comparison.scores, *titles], rows


def score_text(recipe: Recipe, name: str) -> str:
    mean, spread = recipe.mean(name), recipe.spread(name)
    return "-" if mean is None else f"{mean:.1f}" + ("" if spread is None else f" ± {spread:.1f}")


def as_markdown(comparison: Comparison) -> str:
    def line(cells: Sequence[str]) -> str:
        # An underscore within a word is no markup.
        escaped = (
            re.sub(r"[][\\`*<>|&~$]|\b_|_\b", r"\\\g<0>", " ".join(c.split())) for c in cells
        )
        return f"| {' | '.join(escaped)} |"

    header, rows = as_text(comparison)
    rule = ["---"] * len(comparison.columns) + ["--:"] * (len(header) - len(comparison.columns))
    lines = [f"<!-- {MARK} -->", "", *map(line, [header, rule, *rows]), "", comparison.caption]
    return "\n".join(lines) + "\n"


def as_latex(comparison: Comparison) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

    header, rows = as_text(comparison)
    alignment = "l" * len(comparison.columns) + "r" * (len(header) - len(comparison.columns))
    lines = [
        rf"% {MARK} It needs \usepackage{{booktabs}}.",
        f"% {comparison.caption}",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", line(header), r"\midrule", *map(line, rows), r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _typed(text: str) -> Any:
    is_number = NUMBER.fullmatch(text) and not re.match(r"0\d", text)
    return json.loads(text) if is_number else text or None
