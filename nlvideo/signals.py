"""Turn a signal into a request that a job honours between two steps."""

import signal
import threading
from collections.abc import Callable
from typing import Any, Self

# Ctrl-C, a scheduler, and submitit's warning of a time limit.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


class StopRequest:
    """While entered, it holds the number of the first stop signal, and 0 until one comes.

    Only the main thread receives signals, so on any other thread it does nothing.
    """

    def __init__(self, forward: Callable[[int], None] | None = None) -> None:
        self.signal, self._forward = 0, forward
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _frame: object) -> None:
        self.signal = self.signal or number
        if self._forward:
            self._forward(number)
