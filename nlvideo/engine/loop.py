"""The training loop."""

import time
from collections.abc import Generator, Mapping
from contextlib import closing
from itertools import islice

import torch.distributed as dist

from nlvideo.clips import VALIDATION
from nlvideo.data.loader import load
from nlvideo.data.records import Dataset
from nlvideo.data.training import Batch, Order, TrainingClips
from nlvideo.engine.config import TrainConfig
from nlvideo.engine.device import autocast
from nlvideo.engine.evaluate import Scorer, evaluate
from nlvideo.engine.folder import BEST, RESUME, write_split
from nlvideo.engine.meter import Meter, diverged
from nlvideo.engine.metrics import summarise, targets_of
from nlvideo.engine.precise_bn import PreciseStatistics
from nlvideo.engine.resume import Position, save_state
from nlvideo.engine.runlog import RunLog
from nlvideo.engine.signals import StopRequest
from nlvideo.engine.step import Learner
from nlvideo.errors import Stopped, UserError, VideoError
from nlvideo.events import Job, Notice, Progress
from nlvideo.models.weights import save_weights


class Loop:
    def __init__(
        self,
        config: TrainConfig,
        dataset: Dataset,
        learner: Learner,
        position: Position,
        log: RunLog | None,
        stop: StopRequest,
    ) -> None:
        self.config, self.dataset, self.learner, self.at = config, dataset, learner, position
        self.world, self.log, self.stop, train = learner.world, log, stop, config.train
        self.order = Order(
            videos=dataset.splits["train"],
            seed=config.seed,
            batch_size=train.batch_size,
            repeats=train.repeats,
            balanced=train.balanced,
        )
        self.steps = train.steps or train.epochs * self.order.steps_per_epoch
        self._shares = train.shares(self.world.rank, self.world.size)
        self._meter = Meter(position, self.world, train.batch_size)
        self._saved_at = time.monotonic()

    def run(self) -> Job[None]:
        at, interval = self.at, self.config.train.val_epochs * self.order.steps_per_epoch
        try:
            with closing(self._batches(range(at.step, self.steps))) as batches:
                while at.validated < self.steps:
                    pause = min(at.validated + interval, self.steps)
                    while at.step < pause:
                        yield from self._step(batches, pause)
                    if self.config.train.bn == "precise":
                        yield from self._refine_norms()
                    yield from self._validate()
        except Stopped:
            self._save()
            raise
        if at.non_finite:
            raise diverged(at.step)
        self._save()

    def _step(self, source: Generator[Batch], pause: int) -> Job[None]:
        at, meter, run = self.at, self._meter, self.config.run
        with meter.timing(waiting=True):
            batches = list(islice(source, len(self._shares)))
        due = time.monotonic() - self._saved_at > 60 * run.save_minutes
        if (yield from self._agree(batches, save=due)):
            self._save()
        with meter.timing():
            meter.add(self.learner.step(batches, at.step, self.steps))
        at.step += 1
        if at.step % run.log_steps == 0 or at.step == pause:
            self._log({"lr": self.learner.optimizer.param_groups[0]["lr"], **meter.row()})
        if at.step == 1:  # not sooner, since it looks at every file
            self.world.on_main(lambda: write_split(run.folder, self.dataset))
        epoch = f"epoch {self._epoch(at.step)}/{self._epoch(self.steps)}"
        yield Progress("train", at.step, self.steps, f"{epoch}, {meter.status()}")

    def _agree(self, batches: list[Batch], *, save: bool = False) -> Job[bool]:
        """Share what any rank has met, so that all stop, save or give up at the same step."""
        failed, videos = self.at.failed, len(self.order.videos)
        met = {name: cause for batch in batches for name, cause in batch.failures.items()}
        new = {name: cause for name, cause in met.items() if name not in failed}
        empty = any(not len(batch.frames) for batch in batches)
        stopping, saving, news, starved = self.world.largest(
            self.stop.signal, save, len(new), empty
        )
        if stopping:
            raise Stopped(stopping)
        for found in self.world.gather(new) if news else ():
            yield from self._name_once(found, failed, "Another video takes its place.")
        if starved or (len(failed) >= 5 and len(failed) > videos / 10):
            name, cause = next(iter(failed.items()))
            count, self.at.failed = len(failed), {}  # a resumed run counts afresh
            self._save()
            raise UserError(
                f"{count} of {videos:,} training videos cannot be read. The first is "
                f"{self.dataset.root / name}: {cause}. `nlvideo check` lists them all."
            )
        return bool(saving)

    def _refine_norms(self) -> Job[None]:
        train, learner, per_epoch = self.config.train, self.learner, self.order.steps_per_epoch
        steps = min(-(-train.precise_bn_batches // len(self._shares)), per_epoch)
        statistics = PreciseStatistics(learner.model)
        with closing(self._batches(range(self.at.step, self.at.step + steps))) as batches:
            for done, batch in enumerate(batches, start=1):
                yield from self._agree([batch])
                with autocast(self.world.device, learner.dtype):
                    statistics.observe(learner.inputs(batch))
                yield Progress("precise BN", done, steps * len(self._shares))
        statistics.apply(self.world)

    def _validate(self) -> Job[None]:
        at, model, data, config = self.at, self.learner.model, self.dataset, self.config
        if self.world.size > 1:  # the last step left each rank its own running statistics
            for buffer in model.buffers():
                dist.broadcast(buffer, 0)
        videos = (data.splits.get("val") or data.splits["test"]).present()
        scorer = Scorer(model, VALIDATION, self.world, config.train.precision, config.run.workers)
        scores, failures = yield from evaluate(scorer, data.root, videos, "validate", self.stop)
        named = {videos[number].title: cause for number, cause in failures.items()}
        yield from self._name_once(named, at.failed_held_out, "It counts as wrong.")
        numbers = {name: number for number, name in enumerate(data.classes)}
        targets = targets_of(videos, numbers, len(numbers))
        figures = summarise(scores, targets, multi_label=data.multi_label)
        self._log({f"val_{name}": value for name, value in figures.items()})
        name, value = next(iter(figures.items()))
        yield Notice(f"Epoch {self._epoch(at.step)}: validation {name} {value:.1f}%.")
        # A test split is only watched: choosing weights by it would leak it.
        if value >= at.best or "val" not in data.splits:
            at.best = value
            self._require_finite()
            self.world.on_main(lambda: save_weights(config.run.folder / BEST, model))
        at.validated = at.step

    def _save(self) -> None:
        self._meter.read()
        if self.at.step and not self.at.non_finite:  # keep the last state that was seen to work
            self._require_finite()
            self.at.log_size = self.log.size if self.log else 0
            path = self.config.run.folder / RESUME
            self.world.on_main(lambda: save_state(path, self.learner, self.at))
        self._saved_at = time.monotonic()

    def _require_finite(self) -> None:
        tensors = self.learner.model.state_dict().values()
        if self.world.largest(not all(tensor.isfinite().all() for tensor in tensors))[0]:
            raise diverged(self.at.step)

    def _batches(self, steps: range) -> Generator[Batch]:
        config, world = self.config, self.world
        clips = TrainingClips(self.dataset, config.clip, seed=config.seed, flip=config.data.flip)
        draws, workers = self.order.batches(steps, self._shares), world.workers(config.run.workers)
        return load(clips, draws, workers=workers, pin=world.device.type == "cuda")

    def _name_once(self, found: dict[str, str], named: dict[str, str], effect: str) -> Job[None]:
        for name, cause in found.items():
            if name not in named:
                named[name] = cause
                yield Notice(
                    f"{VideoError(self.dataset.root / name, cause)} {effect}", warning=True
                )

    def _log(self, row: Mapping[str, float | None]) -> None:
        if self.log:
            self.log.write({"step": self.at.step, "epoch": self._epoch(self.at.step), **row})

    def _epoch(self, step: int) -> int:
        return -(-step // self.order.steps_per_epoch)
