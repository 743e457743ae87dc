"""Name each unreadable or flawed video once in a run."""

from pathlib import Path
from typing import Any

from nlvideo.errors import UserError, VideoError
from nlvideo.events import tell, warn

_NAMED_AT_ONCE = 20  # results.json and `nlvideo check` have them all


class Trouble:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._named: set[str] = set()
        self.in_training: dict[str, str] = {}  # causes, by the titles of training videos

    def is_new(self, title: str) -> bool:
        return title not in self._named

    def name(self, failures: dict[str, str], flaws: dict[str, str], effect: str) -> None:
        for title in self._first_new(failures):
            warn(f"{VideoError(self._root / title, failures[title])} {effect}")
        for name in self._first_new(flaws):
            tell(f"{self._root / name}: {flaws[name]}.")

    def too_many(self, videos: int) -> UserError:
        """A resumed run counts afresh, since the files may have been mended."""
        (name, cause) = next(iter(self.in_training.items()))
        count = len(self.in_training)
        self._named -= self.in_training.keys()
        self.in_training = {}
        return UserError(
            f"{count} of {videos:,} training videos cannot be read. The first is "
            f"{self._root / name}: {cause}. `nlvideo check` lists them all."
        )

    def state_dict(self) -> dict[str, Any]:
        return {"training": self.in_training, "named": sorted(self._named)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.in_training = state["training"]
        self._named = set(state["named"])

    def _first_new(self, found: dict[str, str]) -> list[str]:
        new = [name for name in found if name not in self._named]
        self._named.update(new)
        return new[:_NAMED_AT_ONCE]


def is_too_many(unreadable: int, videos: int) -> bool:
    """So many missing or damaged training videos mean a wrong path, not bad luck."""
    return unreadable >= 5 and unreadable > videos / 10
