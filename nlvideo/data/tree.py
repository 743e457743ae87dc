"""Find files in a folder as people really keep them."""

import os
from collections.abc import Iterator
from pathlib import Path

from nlvideo.errors import UserError
from nlvideo.video.container import SUFFIXES

PICTURES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".webp"})
ANNOTATIONS = frozenset({".csv", ".json", ".tsv", ".txt"})


def suffix(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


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


def videos_among(names: list[str], root: Path) -> list[str]:
    videos = [name for name in names if suffix(name) in SUFFIXES]
    if not videos and (picture := next((n for n in names if suffix(n) in PICTURES), None)):
        raise extracted_frames((root / picture).parent)
    return videos


def extracted_frames(folder: Path) -> UserError:
    return UserError(
        f"{folder} is a folder of extracted frames, and nlvideo reads only video files. "
        "Point at the videos that the frames came from."
    )


def prepared_names(name: str) -> tuple[str, str]:
    """What `prepare` calls a video's copy: usually the first; the second where two would clash."""
    return name[: name.rfind(".")] + ".mp4", name + ".mp4"
