"""Non-local video networks. Names load on first use, so the block needs only torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nlvideo.analysis.report import report
    from nlvideo.api import Run, test, train
    from nlvideo.config.create import create_model
    from nlvideo.data.clip_dataset import ClipDataset
    from nlvideo.errors import UserError, VideoError
    from nlvideo.events import Metrics, Notice, Progress
    from nlvideo.models.sources import load_model
    from nlvideo.models.weights import save_model
    from nlvideo.nn.block import NonLocalBlock
    from nlvideo.nn.insert import insert_non_local
    from nlvideo.nn.pairwise.base import Pairwise
    from nlvideo.scoring.predict import Prediction, predict, predict_stream
    from nlvideo.video.read import read_frames

__version__ = "0.2.0"
_MODULES = {
    "analysis.report": ["report"],
    "api": ["Run", "test", "train"],
    "config.create": ["create_model"],
    "data.clip_dataset": ["ClipDataset"],
    "errors": ["UserError", "VideoError"],
    "events": ["Metrics", "Notice", "Progress"],
    "models.sources": ["load_model"],
    "models.weights": ["save_model"],
    "nn.block": ["NonLocalBlock"],
    "nn.insert": ["insert_non_local"],
    "nn.pairwise.base": ["Pairwise"],
    "scoring.predict": ["Prediction", "predict", "predict_stream"],
    "video.read": ["read_frames"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = [
    "ClipDataset",
    "Metrics",
    "NonLocalBlock",
    "Notice",
    "Pairwise",
    "Prediction",
    "Progress",
    "Run",
    "UserError",
    "VideoError",
    "create_model",
    "insert_non_local",
    "load_model",
    "predict",
    "predict_stream",
    "read_frames",
    "report",
    "save_model",
    "test",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nlvideo' has no attribute {name!r}")
    return getattr(import_module(f"nlvideo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
