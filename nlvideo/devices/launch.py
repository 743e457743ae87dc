"""Start one process for each device on this machine, pass signals on, and report the first failure.

torch's own launcher listens on every network interface, does not pass SIGUSR2 on, and kills ranks
that take over 30 s to save. multiprocessing would run the user's script again in every rank.
"""

import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nlvideo.devices.gpus import usable_gpus
from nlvideo.devices.plugins import Shipment
from nlvideo.devices.world import World, alone, join, launched_world
from nlvideo.errors import Stopped, UserError
from nlvideo.events import Event, emit, listening
from nlvideo.signals import STOP_SIGNALS, StopRequest

_RANK = "import sys; sys.path[:] = sys.argv[2:]; from nlvideo.devices.launch import serve; serve()"
Ranks = dict[Any, subprocess.Popen[bytes]]  # by their connections


class RankCrashed(Exception):
    """Holds the traceback of a rank that met a bug."""


def launch[Result](work: Callable[[World], Result], devices: int | None, useful: int) -> Result:
    """Run `work` on every rank; by default on as many GPUs as are `useful`. Rank 0 is heard."""
    if world := launched_world():
        with listening(None if world.is_main else lambda _: None):
            return work(world)
    gpus = usable_gpus()
    if devices and 0 < gpus < devices:
        raise UserError(f"run.devices={devices}, but {gpus} GPUs are visible. Use 1 to {gpus}.")
    size = devices or max(min(gpus, useful), 1)
    return work(alone()) if size == 1 else _spawn(work, size)


def serve() -> None:
    """What a rank's process runs."""
    launcher = Connection(int(sys.argv[1]))
    shipment, rank, size, address = launcher.recv()
    threading.Thread(target=_end_with, args=(launcher,), daemon=True).start()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        with listening(None if rank else launcher.send):
            outcome = shipment.open()(join(rank, size, rank, address))
    except (UserError, Stopped, OSError) as error:
        outcome = error
    except KeyboardInterrupt:
        outcome = Stopped(signal.SIGINT)
    except Exception:
        outcome = RankCrashed(f"Rank {rank} failed:\n{traceback.format_exc()}")
    # Leaving would break the others' connections, and bury the cause. The launcher ends us all.
    with StopRequest():
        launcher.send(outcome)
        threading.Event().wait()


def _spawn[Result](work: Callable[[World], Result], size: int) -> Result:
    ranks: Ranks = {}

    def forward(number: int) -> None:
        for process in ranks.values():
            process.send_signal(number)

    with TemporaryDirectory() as scratch, StopRequest(forward) as stop:
        shipment = Shipment.of(work)
        address = Path(scratch, "store").as_uri()
        try:
            for _ in range(size):
                ranks |= _start_rank()
            if stop.signal:  # it came before every rank was there to receive it
                forward(stop.signal)
            for rank, connection in enumerate(ranks):
                with suppress(ConnectionError):
                    connection.send((shipment, rank, size, address))
            return _supervise(ranks, stop)
        finally:
            for process in ranks.values():
                process.kill()
            for connection, process in ranks.items():
                process.wait()
                connection.close()


def _start_rank() -> Ranks:
    ours, theirs = Pipe()
    command = [sys.executable, "-c", _RANK, str(theirs.fileno()), *sys.path]
    # It inherits the blocked signals, so a Ctrl-C during its imports waits until it can be handled.
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        return {ours: subprocess.Popen(command, pass_fds=[theirs.fileno()])}
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
        theirs.close()


def _supervise(ranks: Ranks, stop: StopRequest) -> Any:
    outcomes: dict[Any, Any] = {}
    while len(outcomes) < len(ranks):
        # A dead rank's workers keep its connection open, so exit codes are polled as well.
        ready: list[Any] = wait(list(ranks), timeout=0.2)
        for connection in ready:
            with suppress(EOFError, ConnectionError):
                message = connection.recv()
                if isinstance(message, Event):
                    emit(message)
                else:
                    outcomes[connection] = message
        error = next((o for o in outcomes.values() if isinstance(o, BaseException)), None)
        if isinstance(error, RankCrashed):
            time.sleep(0.5)  # it may be the echo of a kill that is not reported yet
        for rank, process in enumerate(ranks.values()):
            if (code := process.poll()) is not None:
                raise Stopped(stop.signal) if stop.signal else _died(rank, code)
        if error and (next(iter(ranks)) in outcomes or not wait(list(ranks)[:1], timeout=1)):
            raise error  # rank 0 has had the time to leave the cause in the run's folder
    return outcomes[next(iter(ranks))]


def _died(rank: int, code: int) -> UserError:
    how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
    return UserError(
        f"Rank {rank} {how}. If memory ran out, lower train.micro_batch or run.workers. "
        "The same command resumes."
    )


def _end_with(launcher: Connection) -> None:
    launcher.poll(None)  # it never writes again, so this returns only when it has gone
    os._exit(1)
