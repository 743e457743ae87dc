"""Which footage a checkpoint was trained on."""

import json
from pathlib import Path

from nlvideo.data.footage import Seen, by_name_and_size
from nlvideo.errors import UserError
from nlvideo.models.weights import is_ours, read_trained_on
from nlvideo.runs import folder
from nlvideo.runs.record import read_config
from nlvideo.runs.split_file import read_rows


def trained_on(weights: Path | None) -> Seen:
    """A weights file carries this record. For one of version 1, its run's folder has it."""
    seen, visited = Seen(), set()
    while weights and weights.resolve() not in visited and weights.is_file() and is_ours(weights):
        visited.add(weights.resolve())
        if record := read_trained_on(weights):
            try:
                seen.add_stored(json.loads(record))
            except (KeyError, TypeError, ValueError):
                raise UserError(f"The header of {weights} is damaged. Copy it again.") from None
            break
        run = weights.parent
        if not folder.is_run(run) or not (run / folder.SPLIT).exists():
            break
        for row in read_rows(run):
            if row.split == "train":
                video = row.as_video
                seen.add(video, row.footage or by_name_and_size(video.name, int(row.bytes or 0)))
        start = Path(str(read_config(run).get("init"))).expanduser()
        weights = start / folder.FINAL if start.is_dir() else start
    return seen
