"""Launches a plan's kernels."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from torch import Tensor

from detassign.backends.batched import batched, rows
from detassign.backends.plan import SIZES, Plan, Program
from detassign.backends.triton.launches import group
from detassign.backends.triton.source import INTERPRETED, Launch

_ALIGNED_ROWS = 128  # So that each scratch buffer starts on a cache line.


class Blocks(NamedTuple):
    """How the work is cut up. It has no effect on results."""

    pairs: int  # Lanes of a program that has objects.
    priors: int  # Lanes of a program that sweeps.
    programs: int  # Objects are grouped, up to `largest_group`, once there are more than this.
    largest_group: int
    pair_warps: int = 8
    prior_warps: int = 8


GPU_BLOCKS = Blocks(pairs=256, priors=256, programs=1024, largest_group=16)
# The interpreter pays for each operation, not for each lane.
BLOCKS = Blocks(pairs=2048, priors=8192, programs=2, largest_group=64) if INTERPRETED else GPU_BLOCKS


class Kernels:
    """A plan's launches."""

    def __init__(self, plan: Plan) -> None:
        arguments = plan.arguments()
        plan = batched(plan)
        scratch = plan.scratch()
        self._row_bytes = [(buffer.per, buffer.width * buffer.dtype.itemsize) for buffer in scratch]
        # A call lists all of these once, and each launch picks its own.
        listed = [*SIZES, "arena", *scratch, *((a, part) for a in arguments for part in range(1 + a.ndim))]
        self._launches = [
            (launch, itemgetter(*map(listed.index, launch.parameters))) for launch in map(Launch, group(plan.scans))
        ]

    def calls(
        self, tensors: list[Tensor], values: tuple[int, ...], blocks: Blocks, pointer: Callable[[Tensor], Any]
    ) -> Iterator[tuple[Launch, int, int, tuple[Any, ...]]]:
        """For each launch: its numbers of programs and of warps, and its arguments, which end with the block's size."""
        sizes = dict(zip(SIZES, values, strict=True))
        words = {per: _ceil(count, _ALIGNED_ROWS) * (_ALIGNED_ROWS // 8) for per, count in rows(sizes).items()}
        *offsets, end = accumulate([words[per] * size for per, size in self._row_bytes], initial=0)
        arena = torch.zeros(end, dtype=torch.int64, device=tensors[0].device)
        listed = [*values, pointer(arena), *offsets]
        for tensor in tensors:
            listed += pointer(tensor), *tensor.stride()
        for launch, pick in self._launches:
            if launch.side == "priors":
                per_program, block, warps = 1, blocks.priors, blocks.prior_warps
                programs = sizes["images"] * _ceil(sizes["priors"], block)
            else:
                per_program = min(_ceil(sizes[launch.side], blocks.programs), blocks.largest_group) or 1
                programs, block, warps = _ceil(sizes[launch.side], per_program), blocks.pairs, blocks.pair_warps
            if programs:
                yield launch, programs, warps, (*pick(listed), per_program, block)

    def __call__(self, tensors: list[Tensor], values: tuple[int, ...]) -> None:
        device = tensors[0].device
        with launching(device):
            if INTERPRETED:
                for launch, programs, _, args in self.calls(tensors, values, BLOCKS, lambda tensor: tensor):
                    launch.kernel[(programs,)](*args)
                return
            # Triton's own dispatch looks at each of some fifty arguments, which takes longer than most kernels run.
            stream = triton.runtime.driver.active.get_current_stream(device.index)
            for launch, programs, warps, args in self.calls(tensors, values, BLOCKS, Tensor.data_ptr):
                launch.binary(device, args[-1], warps)[(programs, 1, 1)](*args, stream=stream)


def launching(device: torch.device) -> AbstractContextManager[object]:
    if INTERPRETED:
        return np.errstate(all="ignore")
    if device.type != "cuda":
        raise ValueError(
            f"the triton backend needs tensors on a CUDA device, not on {device}; "
            "to interpret its kernels on a CPU, start Python with TRITON_INTERPRET=1"
        )
    return nullcontext() if device.index == torch.cuda.current_device() else torch.cuda.device(device)


def build(plan: Plan) -> Program:
    return Kernels(plan)


def _ceil(total: int, part: int) -> int:
    return -(-total // part)
