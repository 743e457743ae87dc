"""The processes of one job, and the few things that they tell each other."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from nlvideo.data.workers import usable_cores
from nlvideo.devices.gpus import usable_gpus
from nlvideo.devices.network import interface_towards
from nlvideo.errors import Stopped, UserError, counted

_MAIN_MAY_TAKE = timedelta(hours=24)  # to download weights, or to read a large data set


@dataclass(frozen=True, kw_only=True)
class World:
    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    cores: int = field(default_factory=usable_cores)  # this rank's share
    patient: Any = None  # the group in which the others wait for rank 0

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def is_group(self) -> bool:
        """Whether it talks through torch.distributed, as several ranks must and one may."""
        return self.patient is not None

    def describe(self) -> str:
        if self.device.type == "cuda":
            return counted(self.size, "GPU")
        return "the CPU" if self.size == 1 else f"{self.size} CPU processes"

    def workers(self, wanted: int | None) -> int:
        """Loader processes for this rank. A CPU needs most of its cores for the network."""
        if wanted is not None:
            return wanted
        return min(max(self.cores - 1, 1), 16) if self.device.type == "cuda" else self.cores // 8

    def gather[Value](self, value: Value) -> list[Value]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.is_group:
            dist.all_gather_object(values, value)
        return values

    def maximum(self, *numbers: int) -> list[int]:
        """The maximum of each number over the ranks. It runs on the host, and stalls no GPU."""
        if not self.is_group:
            return list(numbers)
        values = torch.tensor(numbers, dtype=torch.int64)
        dist.all_reduce(values, dist.ReduceOp.MAX)
        return values.tolist()

    def together[Value](self, work: Callable[[], Value]) -> Value:
        """Run `work` on every rank. If it is refused on one, it is refused on all."""
        try:
            result = work()
        except (UserError, OSError) as error:
            raise next(filter(None, self.gather(error))) from None
        refusals: list[Exception | None] = self.gather(None)
        if refusal := next(filter(None, refusals), None):
            raise refusal
        return result

    def on_main[Value](self, work: Callable[[], Value]) -> Value:
        """Run `work` on rank 0 alone; every rank gets its result or its refusal."""
        if not self.is_group:
            return work()
        outcome: list[Any] = [None]
        try:
            outcome[0] = work() if self.is_main else None
        except (UserError, OSError, Stopped) as error:
            outcome[0] = error
        dist.broadcast_object_list(outcome, 0, self.patient)
        if isinstance(outcome[0], BaseException):
            raise outcome[0]
        return outcome[0]


def alone() -> World:
    gpu = usable_gpus() > 0
    return World(
        device=torch.device("cuda", torch.cuda.current_device()) if gpu else torch.device("cpu")
    )


def join(rank: int, size: int, local_rank: int, address: str = "env://") -> World:
    gpus = usable_gpus()
    # A scheduler may show each rank only its own GPU.
    if 1 < gpus <= local_rank:
        raise UserError(f"Over {gpus} ranks share {gpus} GPUs here. Start one rank for each GPU.")
    device = torch.device("cuda", local_rank % gpus) if gpus else torch.device("cpu")
    if gpus:
        torch.cuda.set_device(device)
    backend = "cpu:gloo,cuda:nccl" if gpus else "gloo"
    dist.init_process_group(backend, address, rank=rank, world_size=size)
    patient = dist.new_group(backend="gloo", timeout=_MAIN_MAY_TAKE)
    world = World(rank=rank, size=size, device=device, patient=patient)
    mine = socket.gethostname(), os.sched_getaffinity(0)
    world = replace(world, cores=share_of_cores(mine, world.gather(mine)))
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(world.cores)
    return world


def share_of_cores(mine: tuple[str, set[int]], everyone: list[tuple[str, set[int]]]) -> int:
    """Each rank gives its host and its cores. Slurm may have bound each to cores of its own."""
    host, cores = mine
    sharing = sum(other_host == host and bool(others & cores) for other_host, others in everyone)
    return max(len(cores) // sharing, 1)


@cache  # one group serves all the jobs of a sweep
def launched_world() -> World | None:
    """The ranks that torchrun, srun or submitit started, if this process is one of several."""
    environment = os.environ
    tasks = environment.get("SLURM_STEP_NUM_TASKS") or environment.get("SUBMITIT_LOCAL_NTASKS")
    if "RANK" not in environment and int(tasks or 1) > 1:
        from submitit.helpers import TorchDistributedEnvironment

        environment.setdefault("SUBMITIT_EXECUTOR", "slurm")  # lets it read a plain srun's ranks
        TorchDistributedEnvironment().export(set_cuda_visible_devices=False, overwrite=True)
    size = int(environment.get("WORLD_SIZE", 1))
    if "RANK" not in environment or size == 1:
        return None
    on_one_node = int(environment.get("LOCAL_WORLD_SIZE", 1)) == size
    if interface := "lo" if on_one_node else interface_towards(environment.get("MASTER_ADDR", "")):
        environment.setdefault("GLOO_SOCKET_IFNAME", interface)
    return join(int(environment["RANK"]), size, int(environment.get("LOCAL_RANK", 0)))
