"""Clips for a training loop of the user's own."""

import os
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from nlvideo.clips import VALIDATION, Clip
from nlvideo.data.census import identities_of
from nlvideo.data.config import SPLITS, DataConfig, SplitName
from nlvideo.data.footage import Seen
from nlvideo.data.formats import read_dataset, require_split
from nlvideo.data.records import Dataset
from nlvideo.data.sampling import part_of
from nlvideo.data.splitting import divide, needs_dividing
from nlvideo.data.training_clips import TrainingClips
from nlvideo.data.views import plan_views, read_views
from nlvideo.errors import require_choice
from nlvideo.events import Listener, listening, warn
from nlvideo.plain import as_plain, from_plain


class ClipDataset(data.Dataset[tuple[Tensor, int | Tensor]]):
    """Pairs of a clip, as uint8 (T, H, W, 3), and its class's place in `classes`.

    The splits are those that `train` would use. A training clip is drawn anew at each access, from
    torch's random numbers; any other is the centre crop of the middle clip. With several labels
    per video, the label is a vector of zeros and ones. `keys` are the `clip` and `data` keys,
    such as `frames=8`, `data="list"` or `flip=True`; `data.fps` is spelt `data_fps`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        split: SplitName = "train",
        *,
        on_event: Listener | None = None,
        **keys: Any,
    ) -> None:
        require_choice("split", split, SPLITS)
        values = as_plain({"root": root, "format": keys.pop("data", "folder"), **keys})
        clip_keys = {f.name: values.pop(f.name) for f in fields(Clip) if f.name in values}
        self.clip = from_plain(Clip, clip_keys, "clip")
        self.split = split
        values = {name.removeprefix("data_"): value for name, value in values.items()}
        config = from_plain(DataConfig, values, "data")
        with listening(on_event):
            dataset = read_dataset(config)
            dataset.first_number()
            if "train" in dataset.splits and needs_dividing(dataset, config):
                dataset = divide(dataset, config, Seen())
            require_split(dataset, split, "split")
            self.videos = dataset.splits[split].present()
            if split == "train":
                self._clips = TrainingClips(dataset=dataset, seed=0, flip=config.flip)
            elif "train" in dataset.splits and not config.score_seen:
                self._leave_out_training_footage(dataset)
        self.classes, self._dataset = list(dataset.classes), dataset
        self._class_numbers = {name: number for number, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.videos)

    def __getitem__(self, number: int) -> tuple[Tensor, int | Tensor]:
        video = self.videos[number]
        source = self._dataset.open(video)
        if self.split == "train":
            random = np.random.default_rng(int(torch.randint(2**62, ())))
            ((frames, classes, *_),) = self._clips.samples(source, video, self.clip, [random])
        else:
            plan = plan_views(source.timeline, part_of(source, video), self.clip, VALIDATION)
            frames = read_views(source, plan)[plan.clips[0]]
            classes = [self._class_numbers[label] for label in video.labels]
        if not self._dataset.multi_label:
            return frames, classes[0]
        target = torch.zeros(len(self.classes))
        target[classes] = 1
        return frames, target

    def _leave_out_training_footage(self, dataset: Dataset) -> None:
        seen, training = Seen(), dataset.splits["train"]
        for video, identity in zip(training, identities_of(dataset.root, training), strict=True):
            seen.add(video, identity.digest, identity.own)
        pairs = zip(self.videos, identities_of(dataset.root, self.videos), strict=True)
        leaked = np.array([seen.includes(dataset, *pair) for pair in pairs], bool)
        if leaked.any():
            warn(f"Left out {leaked.sum():,} {self.split} videos that are in the train split too.")
        self.videos = self.videos.take(~leaked)
