"""What a job tells whoever is listening. Jobs print nothing themselves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    """A sentence for the user."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Progress:
    """How far a task has come."""

    task: str
    done: int
    total: int
    detail: str = ""


@dataclass(frozen=True)
class Metrics:
    """One row of a run's `metrics.jsonl`."""

    step: int
    values: dict[str, float]


Event = Notice | Progress | Metrics
Listener = Callable[[Event], object]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send this thread's events to `listener`. With None, they go where they went before."""
    token = _listener.set(listener or _listener.get())
    try:
        yield
    finally:
        _listener.reset(token)


def emit(event: Event) -> None:
    if listener := _listener.get():
        listener(event)


def tell(text: str) -> None:
    emit(Notice(text))


def warn(text: str) -> None:
    emit(Notice(text, warning=True))
