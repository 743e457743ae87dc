"""Collect runs into a table: a row for each recipe, with the mean and spread over its seeds."""

import json
import math
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

from nlvideo.engine import folder
from nlvideo.errors import UserError, require_path
from nlvideo.files import read_json, read_text

SCORES = ("top1", "top5", "map")
_NUMBER = re.compile(r"\d+(\.\d+)?(e-?\d+)?")


@dataclass(frozen=True)
class Run:
    path: Path
    keys: dict[str, str]  # the recipe but for its seed, with the split's fingerprint
    results: dict[str, Any] | None = None
    error: str | None = None

    @property
    def state(self) -> str:
        return "finished" if self.results else "failed" if self.error else "unfinished"

    def curve(self, *names: str) -> dict[int, float]:
        """The logged values of any of `names`, by step."""
        path, points = self.path / folder.METRICS, {}
        for line in read_text(path).split("\n")[:-1] if path.exists() else ():
            if found := [name for name in names if f'"{name}"' in line]:
                row = json.loads(line)
                points[row["step"]] = row[found[0]]
        return {step: value for step, value in points.items() if value is not None}


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed."""

    keys: dict[str, str]
    runs: list[Run] = field(default_factory=list)

    def values(self, *path: str) -> list[float]:
        found: list[Any] = [run.results for run in self.runs]
        for name in path:
            found = [branch[name] for branch in found if branch and name in branch]
        return found

    def mean(self, *path: str) -> float | None:
        return statistics.fmean(values) if (values := self.values(*path)) else None

    def spread(self, name: str) -> float | None:
        """The sample standard deviation."""
        return statistics.stdev(values) if len(values := self.values(name)) > 1 else None

    def count(self, state: str) -> int:
        return sum(run.state == state for run in self.runs)


@dataclass(frozen=True)
class Report:
    columns: list[str]
    groups: list[Group]
    common: dict[str, str]

    @property
    def scores(self) -> list[str]:
        return [name for name in SCORES if any(group.values(name) for group in self.groups)]

    @property
    def protocols(self) -> list[str]:
        runs = (run.results for group in self.groups for run in group.runs if run.results)
        return sorted({results["protocol"]["description"] for results in runs})

    @property
    def problems(self) -> list[Run]:
        return [run for group in self.groups for run in group.runs if not run.results]

    def numbers(self) -> tuple[list[str], list[list[object]]]:
        """The table for machines."""
        states = ["finished", "failed", "unfinished"]
        scores = [f"{name}_{kind}" for name in self.scores for kind in ("mean", "std")]
        rows: list[list[object]] = [
            [
                *group.keys.values(),
                *map(group.count, states),
                *(figure(name) for name in self.scores for figure in (group.mean, group.spread)),
                *_costs(group),
            ]
            for group in self.groups
        ]
        costs = ["parameters", "multiply_adds", "clips_per_second"]
        return [*self.columns, *states, *scores, *costs], rows

    def texts(self) -> tuple[list[str], list[list[str]]]:
        """The table for people."""
        rows = []
        for group in self.groups:
            runs = [str(group.count("finished"))]
            runs += [
                f"{n} {state}" for state in ("failed", "unfinished") if (n := group.count(state))
            ]
            scores = [
                _text(group.mean(name), "{:.1f}", "-") + _text(group.spread(name), " ± {:.1f}", "")
                for name in self.scores
            ]
            costs = zip(_costs(group), (1e6, 1e9, 1), strict=True)
            sizes = [_text(value and value / unit, "{:.4g}", "-") for value, unit in costs]
            rows.append([*group.keys.values(), ", ".join(runs), *scores, *sizes])
        return [*self.columns, "runs", *self.scores, "M params", "G mult-adds", "clips/s"], rows


def collect(roots: Sequence[Path]) -> Report:
    paths = {path.resolve(): path for root in roots for path in _run_folders(root)}
    if not (runs := [_read(path) for path in paths.values()]):
        raise UserError(f"There are no runs in {', '.join(map(str, roots))}. Name a run.dir.")
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for run in runs:
        for key, value in run.keys.items():
            values[key][value] = None
    varying = [key for key in values if len(values[key]) > 1]
    # The protocol follows from keys, and the split is one, so neither is ever averaged over.
    groups: dict[tuple[str, ...], Group] = {}
    for run in runs:
        row = tuple(run.keys.get(key, "-") for key in varying)
        groups.setdefault(row, Group(dict(zip(varying, row, strict=True)))).runs.append(run)
    common = {key: next(iter(found)) for key, found in values.items() if len(found) == 1}
    return Report(varying, [groups[row] for row in sorted(groups, key=_natural)], common)


def _run_folders(root: Path) -> Iterator[Path]:
    require_path("The folder", root)
    for here, folders, files in os.walk(root):
        folders.sort()
        if folder.IDENTITY in files or folder.JOB in files:
            yield Path(here)


def _read(path: Path) -> Run:
    try:
        started = (path / folder.CONFIG).exists()
        config = folder.read_config(path) if started else read_json(path / folder.JOB)
        keys = {k: _shown(v) for k, v in config.items() if k != "seed" and folder.in_recipe(k)}
        keys["data.root"] = os.path.normpath(config["data.root"])
        if started:
            keys["split"] = sha256(folder.read_fingerprint(path).encode()).hexdigest()[:8]
        if (path / folder.RESULTS).exists():
            return Run(path, keys, read_json(path / folder.RESULTS))
        failed = (path / folder.ERROR).exists()
        return Run(path, keys, error=read_text(path / folder.ERROR).strip() if failed else None)
    except UserError as error:  # one damaged folder should not hide the other results
        return Run(path, {}, error=str(error))


def _costs(group: Group) -> list[float | None]:
    model = [group.mean("model", name) for name in ("parameters", "multiply_adds")]
    return [*model, group.mean("training", "clips_per_second")]


def _shown(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_shown, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def _text(value: float | None, pattern: str, absent: str) -> str:
    return absent if value is None else pattern.format(value)


def _natural(row: tuple[str, ...]) -> list[tuple[float, str]]:
    """Sorts numbers by value."""
    return [(float(cell) if _NUMBER.fullmatch(cell) else math.inf, cell) for cell in row]
