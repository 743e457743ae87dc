"""What a list's columns mean, going by their titles. None is dropped without a word."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from nlvideo.data.config import SPLIT_SPELLINGS, Column
from nlvideo.data.formats.table import Row, as_time, fault, title_key
from nlvideo.events import tell


def _times(*words: str) -> list[str]:
    endings = "", "_time", "_timestamp", "_s", "_sec", "_secs", "_seconds", "_time_s"
    plain = [word + ending for word in words for ending in endings]
    return plain + [f"{before}_{word}" for before in ("time", "t", "segment") for word in words]


def _frames(*words: str) -> list[str]:
    return [title for word in words for title in (f"{word}_frame", f"frame_{word}")]


_PATH_WORDS = "video file filename file_name video_path filepath file_path clip_path video_file "
_PATH_WORDS += "video_name video_filename video_file_name clip clip_file clip_name frame_dir folder"
_LABEL_WORDS = "label labels class classes class_name label_name category action activity tag "
_LABEL_WORDS += "tags target action_label class_label action_class label_id class_id class_index"
# Where a list has several titles of one kind, the earliest here wins.
TITLES: dict[Column, list[str]] = {
    "path": ["path", *_PATH_WORDS.split(), "video_id", "name", "id"],
    "label": _LABEL_WORDS.split(),
    "split": ["split", "subset", "set", "partition"],
    "group": ["group", "group_id", "group_name"],
    "start": _times("start", "begin"),
    "end": _times("end", "stop", "finish"),
    "duration": ["duration", "duration_s", "duration_sec", "duration_secs", "duration_seconds"],
    "start_frame": _frames("start", "begin", "first"),
    "end_frame": _frames("end", "stop"),
    "frame_count": ["frame_count", "num_frames", "n_frames", "total_frames", "frames"],
}
# Numbers that describe a file, and could not be the times of a part of it.
_NOT_TIMES = {"", "id", "index", "width", "height", "fps", "size", "bytes", "year"}
_NOT_TIMES |= {*TITLES["label"], *TITLES["path"], *TITLES["duration"], *TITLES["frame_count"]}


def columns_by_title(
    path: Path, line: int, titles: Sequence[str], sample: Sequence[Row]
) -> list[Column]:
    """`sample` holds the first rows. It shows whether an unknown column might matter."""
    keys = list(map(title_key, titles))
    columns: list[Column] = ["skip"] * len(keys)
    for column, known in TITLES.items():
        if key := next((key for key in known if key in keys), None):
            if keys.count(key) > 1:
                raise _unsettled(path, line, f"two columns are called {key}", titles, columns)
            columns[keys.index(key)] = column
    for needed in "path", "label":
        if needed not in columns:
            raise _unsettled(path, line, f"the header has no {needed} column", titles, columns)
    columns = _without_spares(columns)
    unknown = [place for place, column in enumerate(columns) if column == "skip"]
    filled = [place for place in unknown if any(cells[place] for _, cells in sample)]
    if doubt := _doubt(titles, columns, filled, sample):
        first_line, cells = sample[0]
        problem = f"{doubt}, as in the row {','.join(cells)!r}"
        raise _unsettled(path, first_line, problem, titles, columns)
    if unused := [titles[p] or f"number {p + 1}" for p in unknown if titles[p] or p in filled]:
        tell(f"{path}: these columns are not used: {', '.join(unused)}.")
    if doubled := {"start", "end"} & set(columns) and {"start_frame", "end_frame"} & set(columns):
        problem = f"{min(doubled)} counts frames, and the other end of the part is in seconds"
        raise _unsettled(path, line, problem, titles, columns)
    return columns


def _without_spares(columns: list[Column]) -> list[Column]:
    """A length counts only with a start and no end. Frames count only without a part in seconds."""
    present, spare = set(columns), set[str]()
    for start, end, length in (
        ("start", "end", "duration"),
        ("start_frame", "end_frame", "frame_count"),
    ):
        if start not in present or end in present:
            spare.add(length)
    if "start" in present and present & {"end", "duration"}:
        spare |= {"start_frame", "end_frame", "frame_count"}
    elif {"start_frame", "end_frame"} <= present:
        spare |= {"start", "end", "duration"}
    return ["skip" if column in spare else column for column in columns]


def _doubt(
    titles: Sequence[str], columns: list[Column], unknown: list[int], sample: Sequence[Row]
) -> str | None:
    """Why an unknown column could change what a row means."""
    times: dict[int, list[float | None]] = {}
    for place in unknown:
        values = [cells[place] for _, cells in sample]
        split_names = sum(value.lower() in SPLIT_SPELLINGS for value in values)
        if "split" not in columns and split_names > sum(map(bool, values)) / 2:
            return f"the column {titles[place]!r} holds the names of splits"
        numeric = all(as_time(value) is not None for value in values if value)
        if numeric and title_key(titles[place]) not in _NOT_TIMES:
            times[place] = list(map(as_time, values))
    has_start = {"start", "start_frame"} & set(columns)
    has_end = {"end", "duration", "end_frame", "frame_count"} & set(columns)
    if has_start and has_end:
        return None
    if (has_start or has_end) and times:
        return f"the column {titles[min(times)]!r} could give the other end of each part"
    for first, second in combinations(times, 2):
        pairs = zip(times[first], times[second], strict=True)
        steps = [b - a for a, b in pairs if a is not None and b is not None]
        if steps and (min(steps) >= 0 or max(steps) <= 0) and any(steps):
            return (
                f"the columns {titles[first]!r} and {titles[second]!r} could be a start and an end"
            )
    return None


def _unsettled(
    path: Path, line: int, problem: str, titles: Sequence[str], columns: list[Column]
) -> Exception:
    return fault(
        path,
        line,
        f"{problem}. The columns are {', '.join(titles)}. Say what each means by completing "
        f"data.columns=[{','.join(columns)}]; its words are {', '.join(TITLES)} and skip.",
    )
