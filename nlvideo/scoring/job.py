"""A test of a checkpoint, from start to end."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from nlvideo.data.census import identities_of
from nlvideo.data.formats import read_dataset, scored_split
from nlvideo.devices.memory import memory_errors
from nlvideo.devices.precision import resolve_precision
from nlvideo.devices.world import World
from nlvideo.digests import file_digest
from nlvideo.errors import UserError
from nlvideo.events import tell
from nlvideo.files import read_json
from nlvideo.models.cost import measure
from nlvideo.models.weights import load_weights
from nlvideo.plain import to_plain
from nlvideo.runs import folder
from nlvideo.runs.ledger import name_leaks
from nlvideo.runs.record import (
    Record,
    another_run,
    read_record,
    require_same,
    write_config,
    write_record,
)
from nlvideo.runs.split_file import fingerprint, listing_fingerprint
from nlvideo.runs.trained_on import trained_on
from nlvideo.scoring.config import TestPlan
from nlvideo.scoring.results import ScoredSplit, score_split
from nlvideo.scoring.scorer import Scorer
from nlvideo.scoring.trouble import Trouble
from nlvideo.signals import StopRequest


def test(plan: TestPlan, world: World) -> dict[str, Any]:
    config, path = plan.config, plan.config.run.folder
    model = world.together(lambda: load_weights(plan.weights))
    split = world.on_main(lambda: _unseen_split(plan, model.classes))
    precision = resolve_precision(config.precision, world.device, model)
    with ExitStack() as stack:
        if finished := world.on_main(lambda: _claim(stack, plan, split, precision)):
            tell(f"{path} is already finished.")
            return finished
        tell(f"Testing in {precision} on {world.describe()}.")
        stop = stack.enter_context(StopRequest())
        stack.enter_context(memory_errors("Lower test.short_side or run.workers."))
        scorer = Scorer(model, config.test, world, precision, config.run.workers)
        trouble = Trouble(split.dataset.root)
        facts = {"weights": str(plan.weights)}
        return score_split(
            scorer, split, path, stop=stop, trouble=trouble, cost=measure(model), facts=facts
        )


def _unseen_split(plan: TestPlan, classes: list[str]) -> ScoredSplit:
    data = plan.config.data
    dataset = read_dataset(data)
    videos = dataset.splits[name := scored_split(dataset, data)]
    numbers = dataset.class_numbers(classes, videos.counts)
    pairs = list(zip(videos, identities_of(dataset.root, videos), strict=True))
    seen = trained_on(None if data.score_seen or data.score == "train" else plan.weights)
    leaked = np.array([seen.includes(dataset, *pair) for pair in pairs])
    if leaked.all():
        raise UserError(
            f"The run trained on all {len(videos):,} videos of {dataset.root}. Test on others, "
            "or add data.score_seen=true to score these anyway."
        )
    name_leaks(str(dataset.root) if dataset.unsplit else name, videos.take(leaked), len(videos))
    return ScoredSplit(
        dataset=dataset,
        name=name,
        videos=videos.take(~leaked),
        left_out=int(leaked.sum()),
        fingerprint=fingerprint(pair for pair, leak in zip(pairs, leaked, strict=True) if not leak),
        class_numbers=numbers,
    )


def _claim(
    stack: ExitStack, plan: TestPlan, split: ScoredSplit, precision: str
) -> dict[str, Any] | None:
    """Hold the folder until `stack` closes. If the test is finished, it gives the results."""
    path, config = plan.config.run.folder, to_plain(plan.config)
    record = Record(
        fingerprint=split.fingerprint,
        listing=listing_fingerprint(split.videos),
        weights=file_digest(plan.weights),
        precision=precision,
    )
    stack.enter_context(folder.claimed(path))
    if folder.has_progress(path):
        require_same(path, config, record)
        _require_same_content(path, record, plan.weights)
        return read_json(path / folder.RESULTS)
    write_record(path, record)
    write_config(path, config)
    stack.enter_context(folder.noting_failure(path))
    return None


def _require_same_content(path: Path, new: Record, weights: Path) -> None:
    old = read_record(path)
    if old.fingerprint != (new.listing if old.format == 1 else new.fingerprint):
        raise another_run(path, "the videos or their labels have changed")
    if old.format == 1 and weights.stat().st_mtime > (path / folder.RESULTS).stat().st_mtime:
        raise another_run(path, f"{weights} is newer than its results")
