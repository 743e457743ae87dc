import os
import signal
import subprocess
import sys

import pytest
import torch

from nlvideo.data.loader import load
from nlvideo.data.workers import in_workers
from nlvideo.errors import WorkerDied
from tests.helpers import ROOT


def test_results_come_in_order_and_tensors_arrive_whole():
    def read(number):
        return number, [torch.full((number * 999, 3), number / 4).bfloat16(), torch.ones(2, 3).T]

    for number, found in enumerate(load(read, range(9), workers=2, pin=False)):
        torch.testing.assert_close(found, read(number))


def test_a_killed_worker_is_named_and_a_bug_is_not_mistaken_for_one():
    with pytest.raises(WorkerDied, match="memory"):
        list(in_workers(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(3), 1))
    with pytest.raises(ZeroDivisionError):
        list(in_workers(lambda number: 1 / number, range(3), 1))


def test_workers_end_with_a_parent_that_is_killed():
    program = (
        "import time; from nlvideo.data.workers import in_workers;"
        "list(in_workers(lambda _: print('working', flush=True) or time.sleep(99), [1], 2))"
    )
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"working\n"
        job.kill()
        assert job.communicate(timeout=20)[0] == b""  # a worker would keep the pipe open
