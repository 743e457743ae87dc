"""Turn a signal into a request that the loop honours between steps."""

import signal
from collections.abc import Callable
from typing import Any, Self

from nlvideo.events import STOP_SIGNALS


class StopRequest:
    """While entered, holds the number of the first stop signal; 0 until one comes."""

    def __init__(self, forward: Callable[[int], None] | None = None) -> None:
        self.signal, self._forward = 0, forward
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self._previous = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, _frame: object) -> None:
        self.signal = self.signal or number
        if self._forward:
            self._forward(number)
