"""The folder that `prepare` writes: whose it is, and what is set aside in it."""

import os
import shutil
import time
from pathlib import Path

from nlvideo.data.tree import suffix, walk
from nlvideo.digests import file_digest
from nlvideo.errors import UserError, counted, first_few
from nlvideo.events import warn
from nlvideo.files import read_json, replacing, write_json
from nlvideo.video.file.trailer import read_trailer

FORMAT = 2
_MARKER, _SET_ASIDE = ".nlvideo-prepared.json", ".set-aside"


class PreparedFolder:
    def __init__(self, path: Path, source: Path, short_side: int, fps: float | None) -> None:
        self._path, self._source = path, source
        self._aside = (
            path / _SET_ASIDE / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{os.urandom(2).hex()}"
        )
        self._settings = {"short_side": short_side, "fps": fps}
        here, there = source.resolve(), path.resolve()
        if here.is_relative_to(there) or there.is_relative_to(here):
            raise UserError(f"{path} overlaps the source {source}. Choose a folder beside it.")
        self._before = read_json(path / _MARKER) if (path / _MARKER).exists() else {}
        if not self._before and path.exists() and (not path.is_dir() or any(walk(path))):
            raise UserError(f"{path} holds files that could be overwritten. Choose a new folder.")
        if self._before.get("format", FORMAT) > FORMAT:
            raise UserError(f"{path} was prepared by a newer release. Upgrade nlvideo.")
        for name, option in ("short_side", "--short-side "), ("fps", "data.fps="):
            if (old := self._before.get(name, self._settings[name])) != self._settings[name]:
                raise UserError(
                    f"{path} was prepared with {option}{old}. Use that, or a new folder."
                )
        # Digests of the annotations as they were copied. Version 1 kept none.
        self._annotations: dict[str, str] = self._before.get("annotations", {})

    def claim(self, origins: dict[str, str]) -> None:
        """Refuse another data set, and set aside the copies that are not among `origins`' names."""
        trailers = {
            n: read_trailer(self._path / n) for n in walk(self._path) if suffix(n) == ".mp4"
        }
        copies = {name: trailer.origin for name, trailer in trailers.items() if trailer}
        wanted = set(origins.values())
        related = sum(origin in wanted if origin else n in origins for n, origin in copies.items())
        moved = self._before.get("source") != str(self._source.resolve())
        if moved and related < len(copies) / 2:
            raise UserError(
                f"{self._path} holds copies of {self._before.get('source', 'another data set')}, "
                f"and most of them are not of videos in {self._source}. Choose a new folder."
            )
        self._write_marker()
        for name in copies.keys() - origins.keys():
            self.set_aside(self._path / name)
        if foreign := sorted(trailers.keys() - copies.keys() - origins.keys()):
            warn(f"{self._path} holds videos that are no copies, which stay: {first_few(foreign)}.")

    def copy_annotations(self, names: list[str]) -> None:
        for name in sorted({*names, *self._annotations}):
            copy, original = self._path / name, self._source / name
            wanted = file_digest(original) if name in names else None
            present = file_digest(copy) if copy.exists() else None
            if present and present not in (wanted, self._annotations.get(name)):
                if "annotations" in self._before:
                    warn(f"{copy} was edited there, so it stays. Delete it to get the source's.")
                    continue
                self.set_aside(copy)
            elif present and not wanted:
                self.set_aside(copy)
            self._annotations.pop(name, None)
            if wanted:
                with replacing(copy) as partial:
                    shutil.copyfile(original, partial)
                self._annotations[name] = wanted
        self._write_marker()

    def set_aside(self, path: Path) -> None:
        """Readers skip hidden folders, so it no longer counts, yet it is not lost."""
        hidden = self._aside / path.relative_to(self._path)
        hidden.parent.mkdir(parents=True, exist_ok=True)
        path.rename(hidden)

    def name_what_was_set_aside(self) -> None:
        if self._aside.exists():
            names = list(walk(self._aside))
            warn(
                f"The source of {counted(len(names), 'copy', 'copies')} has moved, changed or "
                f"gone: {first_few(names, 20)}. They are set aside in {self._aside}."
            )

    def _write_marker(self) -> None:
        marker = {"format": FORMAT, **self._settings, "source": str(self._source.resolve())}
        write_json(self._path / _MARKER, marker | {"annotations": self._annotations})
