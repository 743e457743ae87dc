"""Read clips in worker processes, ahead of the model."""

import io
import os
import pickle
import tempfile
from collections.abc import Callable, Generator, Iterable
from functools import partial
from itertools import cycle
from typing import IO, Any

import torch
from torch import Tensor

from nlvideo.data.workers import QUEUED, Courier, in_workers


def load[Item, Result](
    read: Callable[[Item], Result], items: Iterable[Item], *, workers: int, pin: bool
) -> Generator[Result]:
    """`read(item)` for each item, in order. With `pin`, tensors arrive ready for a GPU."""

    def read_on_one_thread(item: Item) -> Result:
        torch.set_num_threads(1)  # a forked process hangs in its parent's pool of threads
        return read(item)

    task = read_on_one_thread if workers else read
    return in_workers(task, items, workers, courier=partial(_TensorCourier, pin))


class _TensorCourier(Courier):
    """Passes tensors through files in memory. Unlike /dev/shm, containers do not limit those."""

    def __init__(self, pin: bool) -> None:
        self._pin = pin
        self._files = [_file_in_memory() for _ in range(QUEUED)]
        self._turns = cycle(self._files)  # both processes go round them in step

    def pack(self, result: Any) -> bytes:
        file, message = next(self._turns), io.BytesIO()
        file.seek(0)

        class Packer(pickle.Pickler):
            def persistent_id(self, value: Any) -> Any:
                if not isinstance(value, Tensor):
                    return None
                file.write(_bytes_of(value.contiguous()))
                return tuple(value.shape), value.dtype

        Packer(message).dump(result)
        file.flush()
        return message.getvalue()

    def unpack(self, parcel: bytes) -> Any:
        file, pin, offset = next(self._turns), self._pin, 0

        class Unpacker(pickle.Unpickler):
            def persistent_load(self, description: Any) -> Tensor:
                nonlocal offset
                tensor = torch.empty(description[0], dtype=description[1], pin_memory=pin)
                unread = _bytes_of(tensor)
                while unread:  # one call reads at most 2 GB
                    count = os.preadv(file.fileno(), [unread], offset)
                    unread, offset = unread[count:], offset + count
                return tensor

        return Unpacker(io.BytesIO(parcel)).load()

    def close(self) -> None:
        for file in self._files:
            file.close()


def _file_in_memory() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("nlvideo"), "wb")
    return tempfile.TemporaryFile()


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.view(-1).view(torch.uint8).numpy().data
