"""This process's part in a comparison: all of it, or a share under `torchrun`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

_PATIENCE = timedelta(hours=2)  # The others wait while the first one scores.


class Process(NamedTuple):
    device: torch.device
    rank: int = 0
    world: int = 1

    def from_first[T](self, compute: Callable[[], T]) -> T:
        """Only the first process touches the output folder, so machines need not share one."""
        box: list[Any] = [None, None]
        try:
            box[0] = None if self.rank else compute()
        except (ValueError, OSError) as error:  # The others must hear of it too, or they would go on waiting.
            box[1] = error
        if self.world > 1:
            dist.broadcast_object_list(box)
        if box[1] is not None:
            raise box[1]
        result: T = box[0]
        return result

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        if self.world > 1:
            dist.all_reduce(values)
        return values / self.world

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=self.device.type == "cuda")

    def wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


@contextmanager
def joined_process(kind: str | None) -> Iterator[Process]:
    if kind == "cuda" and not torch.cuda.is_available():
        raise ValueError("--device cuda: PyTorch finds no GPU")
    device = torch.device("cpu")
    if kind != "cpu" and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if not dist.is_available() or not dist.is_torchelastic_launched():
        yield Process(device)
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield Process(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
