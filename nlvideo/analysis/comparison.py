"""Collect runs into rows: one for each recipe, with the mean and spread over seeds and folds."""

import json
import math
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from nlvideo.digests import digest_of
from nlvideo.errors import UserError, first_few, require_path
from nlvideo.events import tell
from nlvideo.files import read_json, read_text
from nlvideo.plain import shown
from nlvideo.runs import folder
from nlvideo.runs.record import Record, in_recipe, read_config, read_record, with_added_keys

SCORES = ("top1", "top5", "map")
NUMBER = re.compile(r"\d+(\.\d+)?(e-?\d+)?")
State = Literal["finished", "failed", "unfinished"]
_REPEATS = "seed", "data.fold"  # what is averaged over


@dataclass(frozen=True)
class StoredRun:
    path: Path
    keys: dict[str, str]  # the recipe, except for what is averaged over
    repeat: tuple[object, ...] = ()
    record: Record = field(default_factory=Record)
    results: dict[str, Any] | None = None
    error: str | None = None

    @property
    def state(self) -> State:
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
class Recipe:
    """Runs that differ only in their seed and their fold."""

    keys: dict[str, str]  # those that vary in the report; empty where one does not apply
    runs: list[StoredRun]

    @property
    def is_baseline(self) -> bool:
        return self.runs[0].keys.get("nl.at") == "none"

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

    def count(self, state: State) -> int:
        return sum(run.state == state for run in self.runs)


@dataclass(frozen=True)
class Comparison:
    columns: list[str]
    recipes: list[Recipe]
    common: dict[str, str]

    @property
    def runs(self) -> list[StoredRun]:
        return [run for recipe in self.recipes for run in recipe.runs]

    @property
    def scores(self) -> list[str]:
        return [name for name in SCORES if any(recipe.values(name) for recipe in self.recipes)]

    @property
    def caption(self) -> str:
        protocols = {run.results["protocol"]["description"] for run in self.runs if run.results}
        has_folds = any(run.keys.get("data.folds", "null") != "null" for run in self.runs)
        repeats = "seeds and folds" if has_folds else "seeds"
        has_repeats = any(len(recipe.runs) > 1 for recipe in self.recipes)
        spread = f", as the mean ± standard deviation over {repeats}" if has_repeats else ""
        tested = "; ".join(sorted(protocols)) or "nothing as yet"
        return f"Scores are in %{spread}. Tested on {tested}."


def collect(roots: Sequence[Path]) -> Comparison:
    paths = {path.resolve(): path for root in roots for path in _run_folders(root)}
    if not (runs := [_read(path) for path in paths.values()]):
        raise UserError(f"There are no runs in {', '.join(map(str, roots))}. Name a run.dir.")
    _name_splits(runs)
    values: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        for key, value in run.keys.items():
            values[key].add(value)
    varying = [key for key in values if len(values[key]) > 1]
    # The protocol follows from keys, and the split is one, so neither is ever averaged over.
    rows: dict[tuple[str, ...], list[StoredRun]] = defaultdict(list)
    for run in runs:
        rows[tuple(run.keys.get(key, "") for key in varying)].append(run)
    recipes = [
        Recipe(dict(zip(varying, row, strict=True)), _each_repeat_once(rows[row]))
        for row in sorted(rows, key=_natural)
    ]
    columns = varying
    if len(runs) > 1 and any(recipe.is_baseline for recipe in recipes):
        columns = ["network", *varying]
        recipes.sort(key=lambda recipe: not recipe.is_baseline)
        named = (
            {"network": "baseline" if r.is_baseline else "non-local"} | r.keys for r in recipes
        )
        recipes = [Recipe(keys, recipe.runs) for keys, recipe in zip(named, recipes, strict=True)]
    common = {key: next(iter(found)) for key, found in values.items() if len(found) == 1}
    return Comparison(columns, recipes, common)


def _run_folders(root: Path) -> Iterator[Path]:
    require_path("The folder", root)
    for here, folders, files in os.walk(root):
        folders.sort()
        may_be_ours = folder.RECORD in files or folder.JOB in files
        if may_be_ours and (folder.is_run(Path(here)) or folder.is_planned(Path(here))):
            yield Path(here)


def _read(path: Path) -> StoredRun:
    try:
        started = folder.is_run(path) and (path / folder.CONFIG).exists()
        config = read_config(path) if started else with_added_keys(read_json(path / folder.JOB))
        keys = {k: shown(v) for k, v in config.items() if k not in _REPEATS and in_recipe(k)}
        keys["data.root"] = os.path.normpath(str(config.get("data.root")))
        if keys.get("nl.at") in ("none", "[]"):  # without blocks, their options mean nothing
            keys = {k: v for k, v in keys.items() if not k.startswith("nl.")} | {"nl.at": "none"}
        finished = started and folder.is_finished(path)
        failed = (path / folder.ERROR).exists()
        return StoredRun(
            path,
            keys,
            tuple(map(config.get, _REPEATS)),
            read_record(path) if started else Record(),
            read_json(path / folder.RESULTS) if finished else None,
            read_text(path / folder.ERROR).strip() if failed and not finished else None,
        )
    except UserError as error:  # one damaged folder should not hide the other results
        return StoredRun(path, {}, (path,), error=str(error))


def _name_splits(runs: list[StoredRun]) -> None:
    """Runs on other footage are never averaged. Version 1 knew its footage only by the names."""
    by_listing = {run.record.listing: run.record.fingerprint for run in runs if run.record.listing}
    known: dict[str | None, set[str]] = defaultdict(set)
    for run in runs:
        record = run.record
        has_folds = run.keys.get("data.folds", "null") != "null"
        footage = record.pool if has_folds and record.pool else record.fingerprint
        if footage:
            run.keys["split"] = digest_of(by_listing.get(footage, footage), size=4)
            known[run.keys["data.root"]].add(run.keys["split"])
    for run in runs:  # one that has not read its data yet belongs with the others on that data
        if "split" not in run.keys and len(splits := known[run.keys.get("data.root")]) == 1:
            (run.keys["split"],) = splits


def _each_repeat_once(runs: list[StoredRun]) -> list[StoredRun]:
    chosen: dict[object, StoredRun] = {}
    for run in sorted(runs, key=lambda run: run.state != "finished"):
        chosen.setdefault(run.repeat, run)
    if repeated := [run.path for run in runs if chosen[run.repeat] is not run]:
        tell(f"These runs repeat another's seed, and are not counted: {first_few(repeated)}.")
    return list(chosen.values())


def _natural(row: tuple[str, ...]) -> list[tuple[float, str]]:
    """Sorts numbers by value."""
    return [(float(cell) if NUMBER.fullmatch(cell) else math.inf, cell) for cell in row]
