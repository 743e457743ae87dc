"""Find videos in a folder as people really keep them, and account for every other file."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from nlvideo.errors import counted, first_few
from nlvideo.events import tell
from nlvideo.video.file.container import RAW_SUFFIXES, SUFFIXES
from nlvideo.video.frame_folder import PICTURE_SUFFIXES, numbered_series
from nlvideo.video.timeline import ASSUMED_FPS

ANNOTATIONS = frozenset({".csv", ".json", ".jsonl", ".tsv", ".txt"})
_PREVIEWS = re.compile(r"(^|[/_ -])(thumb(nail)?s?|previews?|posters?|stills)(/|$)", re.IGNORECASE)


def suffix(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def stem(name: str) -> str:
    """The path of a video file without its ending, or that of a frame folder."""
    return name[: name.rfind(".")] if suffix(name) in SUFFIXES else name


def walk(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The files below `folder`, sorted, by relative path. Follows links; skips what is hidden."""
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as entries:
        listing = sorted((entry.name, entry.is_dir()) for entry in entries)
    for name, is_folder in listing:
        if name.startswith(".") or name == "__MACOSX":
            continue
        if is_folder:
            yield from walk(folder / name, f"{prefix}{name}/", (*above, real))
        else:
            yield prefix + name


def videos_among(files: Sequence[str]) -> list[str]:
    """The video files and the frame folders. The folder that was walked is called ""."""
    video_files = [name for name in files if suffix(name) in SUFFIXES]
    pictures: dict[str, list[str]] = defaultdict(list)
    for name in files:
        if suffix(name) in PICTURE_SUFFIXES:
            folder, _, picture = name.rpartition("/")
            pictures[folder].append(picture)
    if not pictures:
        return video_files
    with_videos = {_parent(name) for name in video_files}
    namesakes = {_last_two(stem(name)) for name in video_files}

    def derives_from_videos(folder: str) -> bool:
        near = {folder, _parent(folder), _parent(_parent(folder)) or folder}
        if near & with_videos or _last_two(folder) in namesakes:
            return True
        first = f"{folder}/{pictures[folder][0].rpartition('.')[0]}"
        return bool(video_files and _PREVIEWS.search(folder)) or _last_two(first) in namesakes

    folders = [
        folder
        for folder, names in pictures.items()
        if not derives_from_videos(folder) and any(len(s) > 1 for s in numbered_series(names)[:1])
    ]
    return sorted(video_files + folders, key=lambda name: name.split("/"))


def name_the_rest(root: Path, files: Sequence[str], videos: Collection[str]) -> None:
    """Say which files are not read as videos or frames."""
    used, pictures, others = set(videos), [], []
    for name in files:
        if suffix(name) in PICTURE_SUFFIXES:
            if _parent(name) not in used:
                pictures.append(name)
        elif name not in used:
            others.append(name)
    if pictures:
        tell(
            f"Left out {counted(len(pictures), 'picture')} in {root}, which lie beside videos or "
            f"are no numbered frames: {first_few(pictures, 3)}."
        )
    if others:
        one_of_each = {suffix(name): name for name in reversed(others)}
        shown = others if len(others) <= 10 else sorted(one_of_each.values())
        tell(
            f"Left out {counted(len(others), 'file')} in {root}, whose endings are not those of "
            f"videos{':' if shown is others else ', such as'} {first_few(shown, 10)}."
        )


def name_assumed_rate(names: Iterator[str], fps: float | None, key: str) -> None:
    """Frame folders have no rate of their own, and raw streams often have none."""
    if fps is None:
        kinds = set(map(suffix, names))
        if kinds - SUFFIXES:
            tell(f"Frame folders are taken to have {ASSUMED_FPS:g} frames per second; see {key}.")
        if kinds & RAW_SUFFIXES:
            tell(f"Raw streams are read at the rate that they state, or else at 25 fps; see {key}.")


def prepared_names(name: str) -> tuple[str, str]:
    """What `prepare` calls a video's copy: usually the first; the second where two would clash."""
    return f"{stem(name)}.mp4", f"{name}.mp4"


def _parent(name: str) -> str:
    return name.rpartition("/")[0]


def _last_two(name: str) -> str:
    return "/".join(name.split("/")[-2:])
