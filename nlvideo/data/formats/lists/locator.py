"""Find listed videos with one listing of each folder: a `stat` per file is slow on a network."""

import os
from functools import cache
from pathlib import Path

from nlvideo.data.config import SPLIT_SPELLINGS, SplitName
from nlvideo.data.labels import nfc
from nlvideo.data.tree import prepared_names, stem, suffix
from nlvideo.video.file.container import SUFFIXES


class Locator:
    def __init__(self, root: Path, prefix: str, list_name: str) -> None:
        self._root, self._list_name = root, list_name
        self._prefix = f"{prefix.rstrip('/')}/" if prefix else ""
        self._listing = cache(self._list)
        self._stems = cache(self._list_stems)
        self._starts = cache(self._find_starts)

    def finds(self, written: str, split: SplitName) -> bool:
        return bool(written) and self.locate(written, split)[1]

    def locate(self, written: str, split: SplitName) -> tuple[str, bool]:
        """The video's name on disk, and whether it is there."""
        name = written.replace("\\", "/").removeprefix("./").rstrip("/")
        starts = self._starts(split)
        if name.startswith("/"):  # some lists write paths from the root in this way
            options = [name, *(start + name[1:] for start in starts)]
        else:
            options = [start + name for start in starts]
        for option in options:
            if found := self._find(option):
                return found, True
        return options[0], False

    def _find_starts(self, split: SplitName) -> list[str]:
        """Paths start from the prefix, or from the root or a folder that is named like the list."""
        if self._prefix:
            return [self._prefix.replace("{split}", split)]
        spellings = [word for word, meaning in SPLIT_SPELLINGS.items() if meaning == split]
        folders = (f"{name}/" for name in dict.fromkeys([self._list_name, *spellings]))
        return ["", *(folder for folder in folders if (self._root / folder).is_dir())]

    def _find(self, name: str) -> str | None:
        """On disk, it may spell accents otherwise, have an ending, or be a prepared copy."""
        folder, slash, file = name.rpartition("/")
        actual, entries = self._listing(folder + slash)
        file = nfc(file)
        if suffix(file) in SUFFIXES:
            usual, spelt_out = ("", "") if file in entries else prepared_names(file)
            found = entries.get(file) or entries.get(spelt_out) or entries.get(usual)
        else:
            found = entries.get(file) or self._stems(folder + slash).get(file)
        return actual + found if found else None

    def _list(self, folder: str) -> tuple[str, dict[str, str]]:
        if folder and not os.path.isdir(self._root / folder):
            found = self._find(folder.rstrip("/"))
            if not found or not os.path.isdir(self._root / found):
                return folder, {}
            folder = f"{found}/"
        return folder, {nfc(name): name for name in os.listdir(self._root / folder)}

    def _list_stems(self, folder: str) -> dict[str, str | None]:
        """The videos that can be named without their ending, since no other shares their stem."""
        stems: dict[str, str | None] = {}
        for name, actual in self._listing(folder)[1].items():
            if suffix(name) in SUFFIXES:
                stems[stem(name)] = None if stem(name) in stems else actual
        return stems
