"""Non-local video networks. Names load on first use, so the block needs only torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nlvideo.engine.predict import predict
    from nlvideo.errors import UserError, VideoError
    from nlvideo.models.build import create_model
    from nlvideo.models.sources import load_model
    from nlvideo.nn.block import NonLocalBlock
    from nlvideo.nn.insert import insert_non_local
    from nlvideo.video.read import read_frames

__version__ = "0.1.0"
__all__ = [
    "NonLocalBlock",
    "UserError",
    "VideoError",
    "create_model",
    "insert_non_local",
    "load_model",
    "predict",
    "read_frames",
]

_HOMES = {
    "NonLocalBlock": "nn.block",
    "UserError": "errors",
    "VideoError": "errors",
    "create_model": "models.build",
    "insert_non_local": "nn.insert",
    "load_model": "models.sources",
    "predict": "engine.predict",
    "read_frames": "video.read",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nlvideo' has no attribute {name!r}")
    return getattr(import_module(f"nlvideo.{_HOMES[name]}"), name)
