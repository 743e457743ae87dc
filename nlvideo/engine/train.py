"""A training run from start to end: data, folder, weights, the loop, and the closing test."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from nlvideo.clips import VALIDATION
from nlvideo.data.formats import read_dataset, scored_split
from nlvideo.data.formats.folder import divide
from nlvideo.data.loader import require_shared_memory
from nlvideo.data.records import DataConfig, Dataset
from nlvideo.engine import folder
from nlvideo.engine.config import TrainConfig, plan_model
from nlvideo.engine.evaluate import Scorer, video_bytes
from nlvideo.engine.loop import Loop
from nlvideo.engine.resume import Position, read_state, restore
from nlvideo.engine.runlog import RunLog
from nlvideo.engine.signals import StopRequest
from nlvideo.engine.step import Learner, require_supported
from nlvideo.engine.test import Outcome, score_split
from nlvideo.engine.world import World
from nlvideo.errors import UserError, some
from nlvideo.events import Job, Notice, finish
from nlvideo.files import read_json
from nlvideo.models.build import build
from nlvideo.models.classifier import Classifier
from nlvideo.models.cost import measure
from nlvideo.models.sources import FINAL_WEIGHTS, fetch, imagenet_name, locate
from nlvideo.models.spec import ModelSpec
from nlvideo.models.transfer import kept_blocks, start_from
from nlvideo.models.weights import save_weights
from nlvideo.plain import to_plain


def train(config: TrainConfig, start: ModelSpec | None, world: World) -> Job[Outcome]:
    """Train, or resume, and test. `start` describes the checkpoint in `init`, if it is one."""
    spec, here = plan_model(config, start), config.run.folder
    world.together(lambda: _require_resources(config, spec, world))
    dataset = world.together(lambda: _training_data(config.data))
    split = scored_split(dataset, config.data)
    spec = replace(spec, classes=dataset.classes, multi_label=dataset.multi_label)
    cost = measure(spec)
    fingerprint = "-".join(videos.fingerprint for videos in dataset.splits.values())
    with ExitStack() as stack:
        world.on_main(
            lambda: stack.enter_context(folder.claimed(here, to_plain(config), fingerprint))
        )
        if world.on_main((here / folder.RESULTS).exists):
            yield Notice(f"{here} is already finished.")
            return Outcome(world.on_main(lambda: read_json(here / folder.RESULTS)))
        yield from _describe(config, dataset, world, cost)
        learner, position = yield from _learner(config, spec, start, world)
        stop = stack.enter_context(StopRequest())
        log = RunLog(here, position.log_size) if world.is_main else None
        if log:
            stack.enter_context(closing(log))
        yield from Loop(config, dataset, learner, position, log, stop).run()
        world.on_main(lambda: save_weights(here / FINAL_WEIGHTS, learner.model))
        scorer = Scorer(
            learner.model, config.test, world, config.train.precision, config.run.workers
        )
        speed = round(position.step * config.train.batch_size / position.seconds, 2)
        facts = {"training": {"steps": position.step, "clips_per_second": speed}}
        named = position.failed | position.failed_held_out
        return (yield from score_split(scorer, dataset, split, here, stop, facts, named))


def _require_resources(config: TrainConfig, spec: ModelSpec, world: World) -> None:
    require_supported(config.train, world)
    clips = max(map(len, config.train.shares(world.rank, world.size)))
    largest = max(clips * video_bytes(spec.clip, VALIDATION), video_bytes(spec.clip, config.test))
    require_shared_memory(largest, world.workers(config.run.workers) * world.local_size)


def _training_data(config: DataConfig) -> Dataset:
    dataset = read_dataset(config)
    if "train" not in dataset.splits:
        raise UserError(f"{dataset.root} has only {some(dataset.splits)}. Add a train split.")
    if len(dataset.classes) < 2 - dataset.multi_label:
        raise UserError(
            f"{dataset.root} has one class, {some(dataset.classes)}, and training needs two. "
            "data.root is the folder that holds the class folders."
        )
    for split, videos in dataset.splits.items():
        # Kinetics loses videos from year to year; elsewhere so many mean a wrong path.
        many = videos.missing >= 5 and videos.missing > len(videos) / 10 and split == "train"
        if videos.missing == len(videos) or (many and config.format != "kinetics"):
            first = next(video.name for video in videos if video.missing)
            raise UserError(
                f"{videos.missing:,} of {len(videos):,} {split} videos are missing, such as "
                f"{dataset.root / first}. Check data.root."
            )
    if (videos := dataset.splits["train"]).missing:
        missing = [video.name for video in videos if video.missing]
        note = f"{len(missing):,} training videos are missing, and left out: {some(missing, 3)}."
        splits = dataset.splits.copy()
        splits["train"] = videos.present()
        dataset = replace(dataset, splits=splits, notes=(*dataset.notes, note))
    return divide(dataset, config) if len(dataset.splits) == 1 else dataset


def _describe(
    config: TrainConfig, dataset: Dataset, world: World, cost: tuple[int, int]
) -> Job[None]:
    sizes = ", ".join(f"{len(videos):,} {split}" for split, videos in dataset.splits.items())
    yield Notice(f"{len(dataset.classes)} classes; videos: {sizes}.")
    yield from map(Notice, dataset.notes)
    if unseen := [name for name in dataset.classes if not dataset.splits["train"].counts[name]]:
        yield Notice(f"Classes with no training video: {some(unseen)}.", warning=True)
    yield Notice(
        f"{config.model}: {cost[0] / 1e6:.1f} M parameters, {cost[1] / 1e9:.3g} G multiply-adds a "
        f"clip, on {world.size} {world.device.type} device{'s' * (world.size > 1)}."
    )
    train = config.train
    micro_batch = max(map(len, train.shares(world.size - 1, world.size)))
    if micro_batch < min(train.micro_batch, train.batch_size):
        yield Notice(
            f"The micro-batch shrinks to {micro_batch}, to divide the batch of {train.batch_size}."
        )
    if micro_batch < 4 and train.bn in ("train", "precise"):
        advice = f"Batch norm sees only {micro_batch} clips at once. Consider train.bn=frozen."
        yield Notice(advice, warning=True)


def _learner(
    config: TrainConfig, spec: ModelSpec, start: ModelSpec | None, world: World
) -> Job[tuple[Learner, Position]]:
    torch.manual_seed(config.seed)
    model = build(spec)
    # Rank 0 alone reads and downloads, so the other nodes need neither the folder nor a network.
    state = yield from world.job_on_main(
        _first_state(config, model, config.run.folder / folder.RESUME)
    )
    model.load_state_dict(state["model"])
    learner = Learner(
        model,
        config.train,
        world,
        seed=config.seed,
        pretrained=config.init != "scratch",
        new_blocks=spec.blocks.keys() - (kept_blocks(start, spec) if start else set()),
    )
    return learner, restore(learner, state) if "position" in state else Position()


def _first_state(config: TrainConfig, model: Classifier, saved: Path) -> Job[dict[str, Any]]:
    if saved.exists():
        state = read_state(saved)
        yield Notice(f"Resuming from step {state['position']['step']}.")
        return state
    if config.init == "imagenet":
        start_from(model, (yield from fetch(imagenet_name(config.model, model.spec.architecture))))
    elif config.init != "scratch":
        yield from map(Notice, start_from(model, finish(locate(config.init))))
    return {"model": model.state_dict()}
