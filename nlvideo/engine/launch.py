"""Start one process a device on this machine, pass signals on, and report the first failure.

torch's own launcher listens on every network interface, does not pass SIGUSR2 on, and kills ranks
that take over 30 s to save.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, cast

import torch

from nlvideo.engine.signals import StopRequest
from nlvideo.engine.world import World, join, launched_world
from nlvideo.errors import Stopped, UserError

Result = TypeVar("Result")


class RankCrashed(Exception):
    """Holds the traceback of a rank that met a bug."""


def launch(work: Callable[[World], Result], devices: int | None, useful: int) -> Result:
    """Run `work` on every rank; by default on as many GPUs as are `useful`."""
    if world := launched_world():
        return work(world)
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if devices and 0 < gpus < devices:
        raise UserError(f"run.devices={devices}, but {gpus} GPUs are visible. Use 1 to {gpus}.")
    size = devices or max(min(gpus, useful), 1)
    return work(join()) if size == 1 else _spawn(work, size)


def _spawn(work: Callable[[World], Result], size: int) -> Result:
    context = multiprocessing.get_context("spawn")
    ranks: dict[Connection, BaseProcess] = {}

    def forward(number: int) -> None:
        for process in ranks.values():
            if process.pid and process.is_alive():
                os.kill(process.pid, number)

    with TemporaryDirectory() as scratch, StopRequest(forward) as stop:
        address = Path(scratch, "store").as_uri()
        try:
            for rank in range(size):
                inbox, outbox = context.Pipe(duplex=False)
                ranks[inbox] = context.Process(
                    target=_rank, args=(work, rank, size, address, outbox)
                )
                ranks[inbox].start()
                outbox.close()
            if stop.signal:  # it came before every rank was there to receive it
                forward(stop.signal)
            return _supervise(ranks, stop)
        finally:
            for process in ranks.values():
                if process.pid:
                    process.kill()
                    process.join()


def _supervise(ranks: dict[Connection, BaseProcess], stop: StopRequest) -> Any:
    outcomes: dict[Connection, Any] = {}
    while len(outcomes) < len(ranks):
        # A dead rank's workers keep its pipe open, so exit codes are polled as well.
        for inbox in cast(list[Connection], wait(ranks, timeout=0.2)):
            with suppress(EOFError):
                outcomes[inbox] = inbox.recv()
        error = next((o for o in outcomes.values() if isinstance(o, Exception)), None)
        if isinstance(error, RankCrashed):
            time.sleep(0.5)  # it may be the echo of a kill that is not reported yet
        for rank, process in enumerate(ranks.values()):
            if (code := process.exitcode) is not None:
                raise Stopped(stop.signal) if stop.signal else _died(rank, code)
        if error:
            raise error
    return outcomes[next(iter(ranks))]


def _died(rank: int, code: int) -> UserError:
    how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
    return UserError(
        f"Rank {rank} {how}. If memory ran out, lower train.micro_batch or run.workers. "
        "The same command resumes."
    )


def _rank(
    work: Callable[[World], object], rank: int, size: int, address: str, outbox: Connection
) -> None:
    threading.Thread(target=_die_with_launcher, daemon=True).start()
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    try:
        outcome = work(join(rank, size, rank, size, address))
    except (UserError, Stopped, OSError) as error:
        outcome = error
    except KeyboardInterrupt:
        outcome = Stopped(signal.SIGINT)
    except Exception:
        outcome = RankCrashed(f"Rank {rank} failed:\n{traceback.format_exc()}")
    sys.stdout.flush()
    outbox.send(outcome)
    # Leaving would break the others' connections, and bury the cause. The launcher ends us all.
    with StopRequest():
        threading.Event().wait()


def _die_with_launcher() -> None:
    launcher = multiprocessing.parent_process()
    assert launcher is not None
    launcher.join()
    os._exit(1)
