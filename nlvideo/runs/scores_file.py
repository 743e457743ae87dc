"""`scores.npz`: every score of a test, so that a run can be judged without running it again."""

import json
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from nlvideo.data.records import Video
from nlvideo.errors import UserError
from nlvideo.files import replacing
from nlvideo.runs.folder import SCORES


@dataclass(frozen=True, kw_only=True)
class StoredScores:
    videos: list[Video]
    classes: list[str]
    probabilities: NDArray[np.float32]  # (videos, classes); NaN for a video that failed
    targets: NDArray[np.bool_]
    multi_label: bool
    root: Path  # where the videos were
    fps: float | None


def write_scores(folder: Path, scores: StoredScores) -> None:
    videos = scores.videos
    facts = {"root": str(scores.root.resolve()), "fps": scores.fps}
    with replacing(folder / SCORES) as partial, partial.open("wb") as file:
        np.savez_compressed(
            file,
            videos=np.array([video.name for video in videos]),
            parts=np.array([(video.start, video.end, video.in_frames) for video in videos]),
            groups=np.array([video.group for video in videos]),
            classes=np.array(scores.classes),
            probabilities=scores.probabilities,
            targets=scores.targets,
            facts=np.array(json.dumps(facts | {"multi_label": scores.multi_label})),
        )


def read_scores(folder: Path) -> StoredScores:
    try:
        with np.load(folder / SCORES, allow_pickle=False) as file:
            facts = json.loads(file["facts"].item())
            rows = zip(
                *(file[name].tolist() for name in ("videos", "groups", "parts")), strict=True
            )
            return StoredScores(
                videos=[
                    Video(name, group=group, start=start, end=end, in_frames=bool(in_frames))
                    for name, group, (start, end, in_frames) in rows
                ],
                classes=file["classes"].tolist(),
                probabilities=file["probabilities"],
                targets=file["targets"],
                multi_label=facts["multi_label"],
                root=Path(facts["root"]),
                fps=facts["fps"],
            )
    except (BadZipFile, EOFError, KeyError, ValueError):
        raise UserError(
            f"{folder / SCORES} is damaged. Restore it, or test the run again."
        ) from None
