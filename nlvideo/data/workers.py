"""Run one task on many items in forked processes, which end with their parent.

torch's DataLoader would install a signal handler for good, and raise in the middle of a training
step when a worker is killed. Here that is noticed between steps, so the run can be saved.
"""

import gc
import os
import pickle
import signal
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Generator, Iterable
from itertools import islice
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn

from nlvideo.errors import WorkerDied
from nlvideo.signals import STOP_SIGNALS

QUEUED = 2  # items that each worker has been given at once


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Courier:
    """Carries one worker's results. A subclass can send large ones by a faster way."""

    def pack(self, result: Any) -> Any:
        return result

    def unpack(self, parcel: Any) -> Any:
        return parcel

    def close(self) -> None:
        pass


def in_workers[Item, Result](
    task: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int,
    *,
    ahead: int = QUEUED,
    courier: Callable[[], Courier] = Courier,
) -> Generator[Result]:
    """Results in order, at most `ahead` for each worker in advance. Close it to end the workers."""
    if not workers:
        yield from map(task, items)
        return
    pool: dict[Any, _Worker] = {}
    waiting, finished = enumerate(items), dict[int, Result]()
    given = taken = 0
    try:
        for _ in range(workers):
            worker = _Worker(task, courier())
            pool[worker.connection] = worker
        while True:
            room = sum(QUEUED - worker.busy for worker in pool.values())
            for numbered in islice(waiting, min(room, taken + ahead * workers - given)):
                min(pool.values(), key=lambda worker: worker.busy).give(numbered)
                given += 1
            if taken == given:
                return
            if taken in finished:
                taken += 1
                yield finished.pop(taken - 1)
            else:
                finished.update(pool[connection].receive() for connection in wait(list(pool)))
    finally:
        for worker in pool.values():
            worker.end()


class _Worker:
    def __init__(self, task: Callable[[Any], Any], courier: Courier) -> None:
        self.connection, theirs = Pipe()
        self.busy, self._courier, parent = 0, courier, os.getpid()
        # A worker inherits the blocked signals. So a stop that is sent to the whole process group
        # leaves it to serve the step that is under way.
        previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                self._pid = os.fork()
            if not self._pid:
                _serve(task, theirs, courier, parent)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous)
            theirs.close()

    def give(self, numbered: tuple[int, Any]) -> None:
        self.busy += 1
        try:
            # After a failure, the buffer of `send` would print a traceback when it is collected.
            self.connection.send_bytes(pickle.dumps(numbered))
        except ConnectionError:
            raise _died() from None

    def receive(self) -> tuple[int, Any]:
        try:
            number, parcel = self.connection.recv()
        except (EOFError, ConnectionError):
            raise _died() from None
        if isinstance(parcel, BaseException):
            raise parcel
        self.busy -= 1
        return number, self._courier.unpack(parcel)

    def end(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        self.connection.close()
        self._courier.close()


def _serve(
    task: Callable[[Any], Any], connection: Connection, courier: Courier, parent: int
) -> NoReturn:
    try:
        gc.freeze()  # the parent's objects, its GPU tensors among them, are not ours to free
        threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
        while True:
            number, item = connection.recv()
            try:
                parcel = courier.pack(task(item))
            except Exception as error:
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                parcel = error
            connection.send((number, parcel))
    finally:
        os._exit(1)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _died() -> WorkerDied:
    return WorkerDied(
        "A worker process was killed, most likely because memory ran out. Use fewer workers "
        "(run.workers or --workers). The same command carries on from where this one stopped."
    )
