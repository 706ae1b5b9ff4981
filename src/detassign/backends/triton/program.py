"""Launches a plan's kernels."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from torch import Tensor

from detassign.backends.batched import batched, shape
from detassign.backends.plan import SIZES, Plan, Program
from detassign.backends.triton.launches import group
from detassign.backends.triton.source import Launch

INTERPRETED: bool = triton.knobs.runtime.interpret
# A fused multiply-add rounds once where the other backends and the peers round twice, and would split their ties.
OPTIONS = {"num_warps": 8, "enable_fp_fusion": False}


class Blocks(NamedTuple):
    """How the work is cut up. It has no effect on results."""

    pairs: int  # Lanes of a program that has objects.
    priors: int  # Lanes of a program that sweeps.
    programs: int  # Objects are grouped, up to `largest_group`, once there are more than this.
    largest_group: int


GPU_BLOCKS = Blocks(pairs=256, priors=256, programs=1024, largest_group=16)
# The interpreter pays for each operation, not for each lane.
BLOCKS = Blocks(pairs=2048, priors=8192, programs=2, largest_group=64) if INTERPRETED else GPU_BLOCKS


class Kernels:
    """A plan's launches."""

    def __init__(self, plan: Plan) -> None:
        positions = {argument: number for number, argument in enumerate(plan.arguments())}
        plan = batched(plan)
        self._scratch = plan.scratch()
        self._launches = [
            (launch, [positions[a] for a in launch.arguments], [self._scratch.index(s) for s in launch.scratch])
            for launch in map(Launch, group(plan.scans))
        ]

    def calls(
        self, tensors: list[Tensor], values: tuple[int, ...], blocks: Blocks
    ) -> Iterator[tuple[Any, int, list[Any]]]:
        """For each launch: its kernel, its number of programs, and its arguments."""
        sizes = dict(zip(SIZES, values, strict=True))
        offsets = [0]
        for buffer in self._scratch:
            offsets.append(offsets[-1] + _ceil(math.prod(shape(buffer, sizes)) * buffer.dtype.itemsize, 128) * 16)
        arena = torch.zeros(offsets[-1], dtype=torch.int64, device=tensors[0].device)
        for launch, arguments, scratch in self._launches:
            if launch.side == "priors":
                per_program, block = 1, blocks.priors
                programs = sizes["images"] * _ceil(sizes["priors"], block)
            else:
                per_program = min(max(_ceil(sizes[launch.side], blocks.programs), 1), blocks.largest_group)
                programs, block = _ceil(sizes[launch.side], per_program), blocks.pairs
            args: list[Any] = [*values, per_program, arena]
            for number in arguments:
                args += tensors[number], *tensors[number].stride()
            if programs:
                yield launch.kernel, programs, [*args, *(offsets[number] for number in scratch), block]

    def __call__(self, tensors: list[Tensor], values: tuple[int, ...]) -> None:
        with launching(tensors[0].device):
            for kernel, programs, args in self.calls(tensors, values, BLOCKS):
                kernel[(programs,)](*args, **OPTIONS)


def launching(device: torch.device) -> AbstractContextManager[object]:
    if device.type != "cuda" and not INTERPRETED:
        raise ValueError(
            f"the triton backend needs tensors on a CUDA device, not on {device}; "
            "to interpret its kernels on a CPU, start Python with TRITON_INTERPRET=1"
        )
    return np.errstate(all="ignore") if INTERPRETED else torch.cuda.device(device)


def build(plan: Plan) -> Program:
    return Kernels(plan)


def _ceil(total: int, part: int) -> int:
    return -(-total // part)
