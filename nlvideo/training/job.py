"""A training run from start to end: data, folder, weights, the loop, and the closing test."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any, cast

from nlvideo.data.formats import scored_split
from nlvideo.data.groups import shared_groups
from nlvideo.data.records import Dataset
from nlvideo.devices.memory import memory_errors, total_memory
from nlvideo.devices.precision import Precision
from nlvideo.devices.tuning import seeded, tuned
from nlvideo.devices.world import World
from nlvideo.errors import UserError, counted, first_few
from nlvideo.events import tell, warn
from nlvideo.models.build import build_blank
from nlvideo.models.classifier import Classifier
from nlvideo.models.cost import Cost, measure
from nlvideo.models.spec import ModelSpec
from nlvideo.models.start import start_model
from nlvideo.models.tensors import require_fit
from nlvideo.runs.folder import FINAL, RESUME
from nlvideo.scoring.results import ScoredSplit, score_split
from nlvideo.scoring.scorer import Scorer
from nlvideo.signals import StopRequest
from nlvideo.training import multigrid
from nlvideo.training.books import Books
from nlvideo.training.config import TrainConfig, TrainPlan
from nlvideo.training.learner import Learner, require_supported
from nlvideo.training.loop import LESS_MEMORY, Loop


def train(plan: TrainPlan, world: World) -> dict[str, Any]:
    """Train, or resume, and test. It gives the results."""
    config = plan.config
    world.together(lambda: _require_resources(config, world))
    with ExitStack() as stack:
        books = Books(plan, world, stack)
        if books.results:
            tell(f"{books.path} is already finished.")
            return books.results
        stack.enter_context(memory_errors(LESS_MEMORY))
        stack.enter_context(tuned(world.device, steady_shapes=True))
        dataset, state = books.dataset, books.saved_state()
        scored_split(dataset, config.data)
        _describe_data(dataset)
        spec = replace(plan.spec, classes=dataset.classes, multi_label=dataset.multi_label)
        model = _first_model(plan, spec, world, state)
        cost = measure(model)
        for clip in multigrid.every_clip(config.clip) if config.train.multigrid else ():
            measure(model, clip)  # it refuses a clip that the blocks cannot take
        learner = Learner(
            model,
            replace(config.train, precision=_precision(config, books, world, state)),
            world,
            seed=config.seed,
            pretrained=config.init != "scratch",
            new_blocks=spec.blocks.keys() - plan.start.kept_blocks(spec),
        )
        _describe_training(config, learner, cost)
        stop = stack.enter_context(StopRequest())
        loop = Loop(config, books, learner, stop)
        if state:
            loop.load_state_dict(state)
            tell(f"Resuming from step {loop.step}.")
        books.begin(learner.precision, state)
        del state
        loop.run()
        return _closing_test(config, books, learner, loop, cost, stop)


def _require_resources(config: TrainConfig, world: World) -> None:
    require_supported(config.train, world)
    passes = config.train.passes(world.rank, world.size)
    # A step's frames as bytes, and one pass's as floats twice over. Activations need far more.
    needed = 3 * config.clip.pixels * (sum(map(len, passes)) + 8 * max(map(len, passes)))
    if needed > (memory := total_memory(world.device)):
        raise UserError(
            f"The clips of one step alone need {needed / 2**30:,.0f} GiB, and the device has "
            f"{memory / 2**30:,.0f} GiB. Lower train.batch_size, train.micro_batch, clip.frames "
            "or clip.crop."
        )


def _first_model(
    plan: TrainPlan, spec: ModelSpec, world: World, state: dict[str, Any] | None
) -> Classifier:
    """Rank 0 alone reads and downloads, so other nodes need neither the folder nor a network."""
    started: list[Classifier] = []

    def start() -> dict[str, Any]:
        started.append(start_model(spec, plan.start))
        return started[0].state_dict()

    with seeded(plan.config.seed):
        tensors = state["model"] if state else world.on_main(start)
        if started:
            return started[0]
        model = build_blank(spec)
    saved = plan.config.run.folder / RESUME
    classes = len(tensors["head.bias"])
    if classes != len(spec.classes):
        raise UserError(
            f"{saved} was saved with {classes} classes, and the data has {len(spec.classes)}. "
            "Restore the classes, or choose another run.dir."
        )
    require_fit(model.state_dict(), tensors, f"{saved} does not fit")
    model.load_state_dict(tensors)
    return model


def _precision(
    config: TrainConfig, books: Books, world: World, state: dict[str, Any] | None
) -> Precision:
    """A run resumes in the precision that it began in."""
    if not state:
        return config.train.precision
    if books.record.precision:
        return cast(Precision, books.record.precision)
    in_version_1_on_a_cpu = config.train.precision == "auto" and world.device.type == "cpu"
    return "fp32" if in_version_1_on_a_cpu else config.train.precision


def _describe_data(dataset: Dataset) -> None:
    sizes = ", ".join(f"{len(videos):,} {split}" for split, videos in dataset.splits.items())
    tell(f"The data has {counted(len(dataset.classes), 'class', 'classes')}; videos: {sizes}.")
    dataset.first_number()
    counts = dataset.splits["train"].counts
    if untrained := [name for name in dataset.classes if not counts[name]]:
        warn(f"These classes have no training video: {first_few(untrained)}.")
    if shared := [group for group, splits in shared_groups(dataset).items() if "train" in splits]:
        names = first_few(shared)
        warn(f"These groups are in training and in another split, so scores flatter: {names}.")


def _describe_training(config: TrainConfig, learner: Learner, cost: Cost) -> None:
    train, world = config.train, learner.world
    tell(
        f"{config.model} has {cost.parameters / 1e6:.1f} M parameters and takes "
        f"{cost.multiply_adds / 1e9:.3g} G multiply-adds per clip. "
        f"Training in {learner.precision} on {world.describe()}."
    )
    micro_batch = max(map(len, train.passes(world.size - 1, world.size)))
    if micro_batch < min(train.micro_batch, train.batch_size):
        tell(
            f"The micro-batch shrinks to {micro_batch}, to divide the batch of {train.batch_size}."
        )
    if micro_batch < 4 and train.bn in ("train", "precise"):
        clips = counted(micro_batch, "clip")
        warn(f"Batch norm sees only {clips} at once. Consider train.bn=frozen.")


def _closing_test(
    config: TrainConfig, books: Books, learner: Learner, loop: Loop, cost: Cost, stop: StopRequest
) -> dict[str, Any]:
    dataset, settled = books.dataset, books.settled(stop)
    name = scored_split(dataset, config.data)
    split = ScoredSplit(
        dataset=dataset,
        name=name,
        videos=settled.scorable[name],
        left_out=settled.left_out[name],
        fingerprint=settled.fingerprints[name],
        class_numbers={label: number for number, label in enumerate(dataset.classes)},
    )
    speed = round(loop.step * config.train.batch_size / loop.meter.seconds, 2)
    facts = {
        "weights": FINAL,
        "training": {
            "steps": loop.step,
            "clips_per_second": speed,
            "skipped_steps": loop.meter.skipped,
        },
        "validation": loop.validation.summary(),
    }
    model, world = learner.scored_model, learner.world
    scorer = Scorer(
        model, config.test, world, learner.precision, config.run.workers, learner.frozen
    )
    return score_split(
        scorer, split, books.path, stop=stop, trouble=loop.trouble, cost=cost, facts=facts
    )
