"""The training loop. `Loop.run` is the whole of it, from top to bottom."""

import time
from collections.abc import Generator, Mapping
from contextlib import closing
from itertools import islice
from typing import Any

import torch.distributed as dist

from nlvideo.data.loader import load
from nlvideo.data.order import Draw, Order
from nlvideo.data.training_clips import Batch, TrainingClips
from nlvideo.devices.memory import OutOfMemory, memory_errors
from nlvideo.devices.precision import autocast
from nlvideo.devices.tuning import seeded
from nlvideo.errors import Stopped, UserError, WorkerDied
from nlvideo.events import Progress, emit, warn
from nlvideo.scoring.trouble import Trouble, is_too_many
from nlvideo.signals import StopRequest
from nlvideo.training import multigrid
from nlvideo.training.books import Books
from nlvideo.training.compiling import compile_mode
from nlvideo.training.config import TrainConfig
from nlvideo.training.learner import Learner
from nlvideo.training.meter import Meter
from nlvideo.training.precise_bn import PreciseStatistics
from nlvideo.training.validation import Validation
from nlvideo.training.waiting import WaitWatch

# Skipped updates in a row that end a run. In fp16, the loss scale needs some to find its level.
_MAX_SKIPPED = {"fp16": 30, "bf16": 10, "fp32": 10}
LESS_MEMORY = "Lower train.micro_batch in a new run.dir, or set train.checkpointing=true."


class Loop:
    def __init__(
        self, config: TrainConfig, books: Books, learner: Learner, stop: StopRequest
    ) -> None:
        train, dataset, world = config.train, books.dataset, learner.world
        self._config, self._books, self._stop = config, books, stop
        self._learner, self._world = learner, world
        self._order = Order(
            videos=dataset.splits["train"],
            seed=config.seed,
            batch_size=train.batch_size,
            repeats=train.repeats,
            balanced=train.balanced,
        )
        self._passes = train.passes(world.rank, world.size)
        self._workers = world.workers(config.run.workers)
        self.steps = train.steps or train.epochs * self._order.steps_per_epoch
        self.step = 0  # updates made
        self._validated = 0  # the step of the last validation
        self.meter = Meter(world, train.batch_size)
        self.trouble = Trouble(dataset.root)
        self.validation = Validation(dataset, learner, config.run.workers, self.trouble)
        self._watch = WaitWatch(dataset, config.data, world, self._workers)
        self._saved_at = time.monotonic()

    def run(self) -> None:
        train, learner, meter = self._config.train, self._learner, self.meter
        passes_left = (self.steps - self.step) * len(self._passes)
        learner.network.mode = compile_mode(train.compile, self._world.device, passes_left)
        between_validations = train.val_epochs * self._order.steps_per_epoch
        loader = self._load(range(self.step, self.steps))
        try:
            with memory_errors(LESS_MEMORY), closing(loader):
                while self._validated < self.steps:
                    pause = min(self._validated + between_validations, self.steps)
                    while self.step < pause:
                        batches = self._next_batches(loader, may_save=True)
                        with meter.timing():
                            meter.add(learner.step(batches, self.step, self.steps))
                        self.step += 1
                        self._report_step(ends_epoch=self.step == pause)
                    if train.bn == "precise":
                        self._refine_norms()
                    self._validate()
                    self._validated = self.step
        except (Stopped, WorkerDied):  # every rank has agreed on these
            self._save()
            raise
        except OutOfMemory:
            if self._world.size == 1:
                self._save()
            raise
        self._require_progress(finished=True)
        self._books.save_end(self.state_dict(), learner.scored_model, self._stop)

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        position = {"step": self.step, "validated": self._validated}
        return self._learner.state_dict() | parts | {"position": position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._learner.load_state_dict(state)
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.step = state["position"]["step"]
        self._validated = state["position"]["validated"]

    def _parts(self) -> dict[str, Meter | Trouble | Validation]:
        return {"meter": self.meter, "unreadable": self.trouble, "validation": self.validation}

    def _load(self, steps: range, *, full_size: bool = False) -> Generator[Batch]:
        config, frozen = self._config, self._learner.frozen
        clips = TrainingClips(
            dataset=self._books.dataset,
            seed=config.seed,
            flip=config.data.flip,
            views=config.train.views,
            augment=config.train.augment,
            store=frozen.store if frozen else None,
        )

        def read(item: tuple[int, list[Draw]]) -> Batch:
            (step, draws) = item
            shrinks = config.train.multigrid and not full_size
            return clips.batch(
                multigrid.clip_at(config.clip, step, self.steps) if shrinks else config.clip, draws
            )

        draws = self._order.draws(steps, self._passes)
        return load(read, draws, workers=self._workers, pin=self._world.device.type == "cuda")

    def _next_batches(self, loader: Generator[Batch], *, may_save: bool = False) -> list[Batch]:
        """One step's batches. Here the ranks confer, so that all stop, save or give up together."""
        batches, death = [], None
        try:
            with self.meter.timing(waiting=True), self._watch.waiting():
                batches = list(islice(loader, len(self._passes)))
        except WorkerDied as error:
            death = error
        failures = {k: v for b in batches for k, v in b.failures.items() if self.trouble.is_new(k)}
        flaws = {k: v for b in batches for k, v in b.flaws.items() if self.trouble.is_new(k)}
        signal, save_is_due, has_news, starved = self._world.maximum(
            self._stop.signal,
            may_save and time.monotonic() - self._saved_at > 60 * self._config.run.save_minutes,
            bool(death or failures or flaws),
            not all(batch.samples for batch in batches),
        )
        if signal:
            raise Stopped(signal)
        news = self._world.gather((death, failures, flaws)) if has_news else []
        for their_death, their_failures, their_flaws in news:
            if their_death:
                raise their_death
            self.trouble.in_training |= their_failures
            self.trouble.name(their_failures, their_flaws, "Another video takes its place.")
        videos = len(self._order.videos)
        if starved or is_too_many(len(self.trouble.in_training), videos):
            refusal = self.trouble.too_many(videos)
            self._save()
            raise refusal
        if save_is_due:
            self._require_progress()
            if not self.meter.skipped_in_a_row:  # keep the last state that was seen to work
                self._save()
        return batches

    def _report_step(self, *, ends_epoch: bool) -> None:
        if ends_epoch or self.step % self._config.run.log_steps == 0:
            self._log({"lr": self._learner.optimizer.param_groups[0]["lr"], **self.meter.row()})
            self._require_progress()
        if not self._learner.frozen:  # with the store, there is little else to do but wait
            self._watch.after_step(self.meter.seconds)
        epoch = f"epoch {self._epoch(self.step)}/{self._epoch(self.steps)}"
        # Epochs that fill the store are far slower than the rest, so they count down on their own.
        filling = (self._config.train.views or 0) * self._order.steps_per_epoch
        if self._learner.frozen and self.step <= filling < self.steps:
            task, steps = "train and fill the store", filling
        else:
            task, steps = "train", self.steps
        emit(Progress(task, self.step, steps, f"{epoch}, {self.meter.status()}"))

    def _refine_norms(self) -> None:
        train, learner, world = self._config.train, self._learner, self._world
        steps = min(
            -(-train.precise_bn_batches // train.most_passes(world.size)),
            self._order.steps_per_epoch,
        )
        statistics = PreciseStatistics(learner.scored_model)
        with closing(self._load(range(self.step, self.step + steps), full_size=True)) as loader:
            for done in range(1, steps + 1):
                for batch in self._next_batches(loader):
                    clips = learner.inputs.clips(batch)
                    with seeded(done, world.device), autocast(world.device, learner.dtype):
                        statistics.observe(clips, learner.inputs.turn)
                emit(Progress("precise BN", done, steps))
        statistics.apply(world)

    def _validate(self) -> None:
        if self._world.is_group:  # the last step left each rank its own running statistics
            for model in dict.fromkeys([self._learner.model, self._learner.scored_model]):
                for buffer in model.buffers():
                    dist.broadcast(buffer, 0)
        self._require_finite()
        videos = self._books.settled(self._stop).scorable[self.validation.split].present()
        figures, is_best = self.validation.run(videos, self._epoch(self.step), self._stop)
        if figures:
            self._log({f"val_{name}": value for name, value in figures.items()})
        if is_best:
            self._books.save_best(self._learner.scored_model, self.step, self._stop)

    def _save(self) -> None:
        if self.step:
            self._require_finite()
            self._books.save_state(self.state_dict())
        self._saved_at = time.monotonic()

    def _require_progress(self, *, finished: bool = False) -> None:
        """An update whose gradients are not finite is skipped, so a run could learn nothing."""
        meter = self.meter
        meter.read()
        if meter.skipped_in_a_row >= _MAX_SKIPPED[self._learner.precision]:
            raise _diverged(
                f"the last {meter.skipped_in_a_row} gradients were not finite", self.step
            )
        if finished and meter.skipped > max(self.steps / 2, 1 if self.steps > 1 else 0):
            raise _diverged(f"{meter.skipped:,} of its gradients were not finite", self.step)
        if finished and meter.skipped:
            share = f"{meter.skipped:,} of {self.steps:,} updates"
            warn(f"{share} were skipped, because their gradients were not finite.")

    def _require_finite(self) -> None:
        changing = [*self._learner.model.buffers(), *self._learner.learning]
        is_finite = all(t.isfinite().all() for t in changing if t.is_floating_point())
        if not all(self._world.gather(is_finite)):
            raise _diverged("the weights were not finite", self.step)

    def _log(self, row: Mapping[str, float | None]) -> None:
        self._books.log(self.step, {"epoch": self._epoch(self.step), **row})

    def _epoch(self, step: int) -> int:
        return -(-step // self._order.steps_per_epoch)


def _diverged(cause: str, step: int) -> UserError:
    return UserError(
        f"Training diverged: at step {step}, {cause}. Saved checkpoints are unharmed. "
        "Lower train.lr or avoid fp16, in a new run.dir."
    )
