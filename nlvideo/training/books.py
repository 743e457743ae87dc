"""A run's folder as every rank sees it. Rank 0 alone reads and writes; all get the outcome."""

from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from nlvideo.data.formats import read_dataset, scored_split
from nlvideo.data.records import Dataset
from nlvideo.devices.world import World
from nlvideo.errors import Stopped, UserError, counted, first_few
from nlvideo.events import tell
from nlvideo.files import link
from nlvideo.models.classifier import Classifier
from nlvideo.models.weights import read_tensors, save_model
from nlvideo.plain import to_plain
from nlvideo.runs import folder
from nlvideo.runs.ledger import Settled
from nlvideo.runs.log import RunLog
from nlvideo.runs.record import Record
from nlvideo.runs.resume import read_state, write_state
from nlvideo.runs.training_run import TrainingRun, open_run
from nlvideo.scoring.trouble import is_too_many
from nlvideo.signals import StopRequest
from nlvideo.training.config import TrainPlan


class Books:
    def __init__(self, plan: TrainPlan, world: World, stack: ExitStack) -> None:
        """It holds the folder until `stack` closes."""
        self.path, self._world, self._stack = plan.config.run.folder, world, stack
        self._run: TrainingRun  # on rank 0
        self._log: RunLog | None = None
        self._settled: Settled | None = None
        self._best_step: int | None = None  # when this process last wrote the best weights
        self.dataset, self.record, self.results = world.on_main(lambda: self._open(plan))

    def saved_state(self) -> dict[str, Any] | None:
        def read() -> dict[str, Any] | None:
            if not (self.path / folder.RESUME).exists():
                return None
            state = read_state(self.path / folder.RESUME)
            if state.get("rest_is_in_final"):
                state["model"] = read_tensors(self.path / folder.FINAL) | state["model"]
            return state

        return self._world.on_main(read)

    def begin(self, precision: str, state: dict[str, Any] | None) -> None:
        def begin() -> None:
            self._run.note(precision=precision)
            self._log = self._stack.enter_context(
                closing(RunLog(self.path, state and state["log"]))
            )
            if self._run.ledger.is_ready():  # so that any leak is named before training, not after
                self._run.settle()

        self._world.on_main(begin)

    def settled(self, stop: StopRequest) -> Settled:
        """It waits until every video has been identified."""

        def heed_stop() -> None:
            if stop.signal:
                raise Stopped(stop.signal)

        self._settled = self._settled or self._world.on_main(lambda: self._run.settle(heed_stop))
        return self._settled

    def log(self, step: int, row: dict[str, float | None]) -> None:
        if self._log:
            self._log.write(step, row)

    def save_state(self, state: dict[str, Any]) -> None:
        def save() -> None:
            assert self._log
            self._run.ledger.keep()
            write_state(self.path / folder.RESUME, state | {"log": self._log.state_dict()})

        self._world.on_main(save)

    def save_best(self, model: Classifier, step: int, stop: StopRequest) -> None:
        model.trained_on = self.settled(stop).trained_on
        self._world.on_main(lambda: save_model(model, self.path / folder.BEST))
        self._best_step = step

    def save_end(self, state: dict[str, Any], model: Classifier, stop: StopRequest) -> None:
        """The final weights, and then the state. Large frozen weights are kept only once."""
        model.trained_on = self.settled(stop).trained_on
        is_best = self._best_step == state["position"]["step"]

        def save_final() -> None:
            if not (is_best and link(self.path / folder.BEST, self.path / folder.FINAL)):
                save_model(model, self.path / folder.FINAL)

        self._world.on_main(save_final)
        frozen = {name for name, p in model.named_parameters() if not p.requires_grad}
        changing = {name: tensor for name, tensor in state["model"].items() if name not in frozen}
        self.save_state(state | {"model": changing, "rest_is_in_final": bool(frozen)})

    def _open(self, plan: TrainPlan) -> tuple[Dataset, Record, dict[str, Any] | None]:
        config = plan.config
        dataset = _trainable(read_dataset(config.data))
        if len(dataset.splits) > 1 and not config.data.folds:
            scored_split(dataset, config.data)  # a wrong data.score should leave no folder behind
        opened = open_run(self.path, dataset, config.data, plan.start.path, to_plain(config))
        self._run = self._stack.enter_context(opened)
        return self._run.dataset, self._run.record, self._run.results


def _trainable(dataset: Dataset) -> Dataset:
    """Without the training videos that are missing."""
    if "train" not in dataset.splits:
        raise UserError(f"{dataset.root} has only {first_few(dataset.splits)}. Add a train split.")
    if len(dataset.classes) < 2 - dataset.multi_label:
        raise UserError(
            f"{dataset.root} has one class, {first_few(dataset.classes)}, and training needs two. "
            "data.root is the folder that holds the class folders."
        )
    for split, videos in dataset.splits.items():
        many = split == "train" and is_too_many(videos.missing, len(videos))
        if videos.missing == len(videos) or (many and not dataset.expects_missing):
            raise UserError(
                f"{videos.missing:,} of {len(videos):,} {split} videos are missing, such as "
                f"{dataset.root / videos.take(videos.is_missing)[0].name}. Check data.root."
            )
    if not (videos := dataset.splits["train"]).missing:
        return dataset
    names = [video.name for video in videos.take(videos.is_missing)]
    tell(f"Left out {counted(len(names), 'missing training video')}: {first_few(names, 3)}.")
    return replace(dataset, splits=dataset.splits | {"train": videos.present()})
