"""Give up on a read that has stopped making progress."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from nlvideo.errors import VideoError

PATIENCE = 60.0  # seconds without a packet
_LOOKS = 10  # within that time
_reader = threading.local()


def heartbeat() -> None:
    """Say that this thread's read is alive."""
    if silence := getattr(_reader, "silence", None):
        silence[0] = 0


def watched[Result](name: Path | str, read: Callable[[], Result]) -> Result:
    """Run `read` on a thread that can be left behind: a call stuck in C cannot be interrupted."""
    if hasattr(_reader, "silence"):
        return read()
    outcome: Future[Result] = Future()
    # It counts looks and not seconds, so the time that the process spends suspended is not held
    # against the file.
    silence = [0]

    def run() -> None:
        _reader.silence = silence
        try:
            outcome.set_result(read())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    while not outcome.done():
        if silence[0] > _LOOKS:
            raise VideoError(name, f"reading timed out after {PATIENCE:g} s; check its storage")
        silence[0] += 1
        thread.join(PATIENCE / _LOOKS)
    return outcome.result()
