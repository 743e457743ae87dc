"""What differs on a cluster, with stand-ins for its hardware."""

import errno
import fcntl
from pathlib import Path

import pytest
import torch

from nlvideo import UserError
from nlvideo.devices import gpus
from nlvideo.devices.network import interface_towards
from nlvideo.devices.world import World, share_of_cores
from tests.helpers import TINY, finished, free_port_option, make, results_of, start, train


def test_cores_that_slurm_has_bound_are_not_divided_again():
    bound = [("node", set(range(8 * rank, 8 * rank + 8))) for rank in range(8)]
    unbound = [(f"node{rank // 8}", set(range(64))) for rank in range(16)]
    assert share_of_cores(bound[3], bound) == share_of_cores(unbound[3], unbound) == 8
    assert World(device=torch.device("cuda"), cores=8).workers(None) == 7


@pytest.mark.parametrize(
    ("visible", "build", "refused"),
    [(None, "13.0", True), ("0", "13.0", True), ("", "13.0", False), (None, None, False)],
)
def test_a_gpu_that_torch_cannot_use_is_refused(visible, build, refused, monkeypatch):
    def fail():
        raise RuntimeError("the driver is too old")

    make(["nvidia0"], "dev")
    monkeypatch.setattr(gpus, "_DEVICES", Path("dev"))
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", fail)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    if refused:
        with pytest.raises(UserError, match=r"the driver is too old.*CUDA_VISIBLE_DEVICES"):
            gpus.usable_gpus()
    else:
        assert gpus.usable_gpus() == 0


def test_ranks_talk_over_the_interface_that_reaches_the_first_node():
    assert interface_towards("127.0.0.1") == "lo"


def test_a_file_system_without_locks_is_no_obstacle(colours, said, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "lockf", unsupported)
    train(colours, "run", "train.steps=1")
    assert results_of("run")["videos"]["scored"] == 6
    assert any("has no locks" in sentence for sentence in said)


def test_one_ranks_error_ends_the_job_without_waiting_for_the_others(colours):
    Path("faulty.py").write_text(
        "import os, time, torch.distributed, nlvideo\n"
        "torch.distributed.destroy_process_group = lambda: time.sleep(999)\n"
        "class Faulty(nlvideo.Pairwise, name='faulty'):\n"
        "    def weights(self, queries, keys):\n"
        "        return queries @ keys.mT * (1 / (1 - int(os.environ['RANK'])))\n"
    )
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    keys = *TINY, f"data.root={colours}", "nl.f=faulty"
    job = start("--plugin", "faulty.py", "train", *keys, launcher=[*torchrun, free_port_option()])
    assert "ZeroDivisionError" in finished(job, 1)
