"""The processes of one job, and the few things that they tell each other."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from nlvideo.data.parallel import usable_cores
from nlvideo.engine.device import tune
from nlvideo.errors import UserError
from nlvideo.events import Job

Value = TypeVar("Value")


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    local_size: int = 1  # ranks on this machine
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def workers(self, wanted: int | None) -> int:
        """Loader processes for this rank. A CPU needs most of its cores for the network."""
        if wanted is not None:
            return wanted
        cores = usable_cores() // self.local_size
        return min(max(cores - 1, 1), 16) if self.device.type == "cuda" else cores // 8

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: Value) -> Value:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def largest(self, *numbers: int) -> list[int]:
        """The maximum of each number over the ranks. It runs on the host, and stalls no GPU."""
        values = torch.tensor(numbers)
        if self.size > 1:
            dist.all_reduce(values, dist.ReduceOp.MAX)
        return values.tolist()

    def together(self, work: Callable[[], Value]) -> Value:
        """Run `work` on every rank. If it is refused on one, it is refused on all."""
        try:
            result = work()
        except (UserError, OSError) as error:
            raise next(filter(None, self.gather(error))) from None
        refusals: list[Exception | None] = self.gather(None)
        if refusal := next(filter(None, refusals), None):
            raise refusal
        return result

    def on_main(self, work: Callable[[], Value]) -> Value:
        """Run `work` on rank 0 alone; every rank gets its result or its refusal."""
        result: Any = self.together(work if self.is_main else lambda: None)
        return self.broadcast(result)

    def job_on_main(self, job: Job[Value]) -> Job[Value]:
        outcome: Any = None
        try:
            outcome = (yield from job) if self.is_main else None
        except (UserError, OSError) as error:
            outcome = error
        if isinstance(outcome := self.broadcast(outcome), Exception):
            raise outcome
        return outcome


def join(
    rank: int = 0, size: int = 1, local_rank: int = 0, local_size: int = 1, address: str = "env://"
) -> World:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    # A scheduler may show each rank only its own GPU.
    if 1 < gpus <= local_rank:
        raise UserError(f"{local_size} ranks share {gpus} GPUs here. Start one rank a GPU.")
    device = torch.device("cuda", local_rank % gpus) if gpus else torch.device("cpu")
    tune(device)
    if size > 1:
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(usable_cores() // local_size, 1))
        backend = "cpu:gloo,cuda:nccl" if gpus else "gloo"
        dist.init_process_group(backend, address, rank=rank, world_size=size)
        atexit.register(dist.destroy_process_group)
    return World(rank, size, local_size, device)


@cache  # one group serves all the jobs of a sweep
def launched_world() -> World | None:
    """The ranks that torchrun, srun or submitit started, if this process is one of several."""
    environment = os.environ
    tasks = environment.get("SLURM_STEP_NUM_TASKS") or environment.get("SUBMITIT_LOCAL_NTASKS")
    if "RANK" not in environment and int(tasks or 1) > 1:
        from submitit.helpers import TorchDistributedEnvironment

        environment.setdefault("SUBMITIT_EXECUTOR", "slurm")  # lets it read a plain srun's ranks
        TorchDistributedEnvironment().export(set_cuda_visible_devices=False, overwrite=True)
    if "RANK" not in environment or int(environment.get("WORLD_SIZE", 1)) == 1:
        return None
    defaults = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
    rank, size, local_rank, local_size = (int(environment.get(*item)) for item in defaults.items())
    return join(rank, size, local_rank, local_size)
