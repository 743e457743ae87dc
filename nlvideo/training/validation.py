"""Validation between epochs, and the best weights that it has seen."""

from typing import Any

from nlvideo.clips import VALIDATION
from nlvideo.data.config import SplitName
from nlvideo.data.records import Dataset, VideoList
from nlvideo.events import tell
from nlvideo.scoring.evaluate import evaluate
from nlvideo.scoring.metrics import TITLES, summarise, targets_of
from nlvideo.scoring.scorer import Scorer
from nlvideo.scoring.trouble import Trouble
from nlvideo.signals import StopRequest
from nlvideo.training.learner import Learner


class Validation:
    def __init__(
        self, dataset: Dataset, learner: Learner, workers: int | None, trouble: Trouble
    ) -> None:
        self._dataset = dataset
        self._learner = learner
        self._workers = workers
        self._trouble = trouble
        self.split: SplitName = "val" if "val" in dataset.splits else "test"
        self._best = -1.0
        self._best_epoch: int | None = None
        self._protocol = VALIDATION.describe(learner.model.spec.clip)

    def run(
        self, videos: VideoList, epoch: int, stop: StopRequest
    ) -> tuple[dict[str, float], bool]:
        """The figures, and whether these weights are to be kept as the best."""
        dataset, learner = self._dataset, self._learner
        if not videos:
            return {}, True
        model, world = learner.scored_model, learner.world
        scorer = Scorer(model, VALIDATION, world, learner.precision, self._workers, learner.frozen)
        found = evaluate(scorer, dataset, videos, "validate", stop)
        self._trouble.name(found.failures, found.flaws, "It counts as wrong.")
        numbers = {name: number for number, name in enumerate(dataset.classes)}
        targets = targets_of(videos, numbers, len(numbers))
        figures = summarise(found.probabilities, targets, multi_label=dataset.multi_label)
        name, value = next(iter(figures.items()))
        tell(f"Epoch {epoch}: validation {TITLES[name]} {value:.1f}% ({self._protocol}).")
        if is_best := value >= self._best:
            self._best, self._best_epoch = value, epoch
        # A test split is only watched: choosing weights by it would leak it.
        return figures, is_best or self.split == "test"

    def summary(self) -> dict[str, Any] | None:
        if self._best < 0:
            return None
        peak = {"best": self._best, "epoch": self._best_epoch}
        return {"split": self.split, "protocol": self._protocol, **peak}

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best, "epoch": self._best_epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._best, self._best_epoch = state["best"], state["epoch"]
