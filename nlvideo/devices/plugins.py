"""Load a user's own Python files, and carry what they define to other processes."""

import importlib.util
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nlvideo.digests import digest_of
from nlvideo.errors import UserError, require_path
from nlvideo.nn.pairwise.base import FUNCTIONS

_loaded: list[Path] = []


def load_plugin(path: Path) -> None:
    """Run a file that the user named. It can import the files beside it."""
    require_path("The plugin", path)
    if (path := path.resolve()) in _loaded:
        return
    spec = importlib.util.spec_from_file_location(f"nlvideo_plugin_{digest_of(str(path))}", path)
    if spec is None or spec.loader is None:
        raise UserError(f"--plugin {path} is no Python file. Name one that ends in .py.")
    sys.path.append(str(path.parent))
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    _loaded.append(path)


@dataclass(frozen=True)
class Shipment:
    """Work for another process, with the user's plugins and classes that it may need."""

    import_path: list[str]
    plugins: list[Path]
    pickled: bytes

    @classmethod
    def of(cls, work: Callable[..., Any]) -> "Shipment":
        import cloudpickle  # it can carry a class that a script or a notebook defined

        own = {name: kind for name, kind in FUNCTIONS.items() if not kind.is_built_in()}
        return cls(list(sys.path), list(_loaded), cloudpickle.dumps((own, work)))

    def open(self) -> Callable[..., Any]:
        sys.path += [entry for entry in self.import_path if entry not in sys.path]
        for path in self.plugins:
            load_plugin(path)
        functions, work = pickle.loads(self.pickled)
        FUNCTIONS.update(functions)
        return work
