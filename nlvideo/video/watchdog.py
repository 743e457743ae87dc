"""Give up on a read that has stopped making progress."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from nlvideo.errors import VideoError

Result = TypeVar("Result")
PATIENCE = 60.0  # seconds without a packet
_last_beat: dict[int | None, float] = {}


def heartbeat() -> None:
    """Say that this thread's read is alive."""
    if (thread := threading.get_ident()) in _last_beat:
        _last_beat[thread] = time.monotonic()


def watched(path: Path, read: Callable[[], Result]) -> Result:
    """Run `read` on a thread that can be left behind: a call stuck in C cannot be interrupted."""
    if threading.get_ident() in _last_beat:
        return read()
    outcome: Future[Result] = Future()

    def run() -> None:
        _last_beat[threading.get_ident()] = time.monotonic()
        try:
            outcome.set_result(read())
        except BaseException as error:
            outcome.set_exception(error)
        finally:
            del _last_beat[threading.get_ident()]

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(PATIENCE / 10)
        if time.monotonic() - _last_beat.get(thread.ident, float("inf")) > PATIENCE:
            raise VideoError(path, f"reading timed out after {PATIENCE:g} s; check its storage")
    return outcome.result()
