"""Peak working memory of one call, its result included, each side in a process of its own.

On the CPU this is growth of the resident set, as PyTorch's profiler cannot see NumPy's or Numba's allocations.
That needs Linux and glibc.
"""

import ctypes
import gc
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks import machine, workloads
from benchmarks.rule import Rule
from benchmarks.settings import Settings
from benchmarks.workloads import Workload

WORKLOAD = "crowd"


@dataclass(frozen=True)
class Peak:
    mib: float
    out_of_memory: bool
    lower_bound: bool  # the call ran out of memory or time, having taken this much


@dataclass(frozen=True)
class Row:
    rule: str
    peer_name: str
    state: str | None
    ours: Peak
    peer: Peak | None
    ratio: float | None
    least_ratio: float | None


def compare(rule: Rule, workload: Workload, state: str | None, settings: Settings) -> Row:
    def in_new_process(side: str) -> Peak:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(_measure, rule, side, workload, state, settings).result()

    ours = in_new_process("ours")
    peer = in_new_process("peer") if settings.peers else None
    ratio = peer.mib / ours.mib if peer and ours.mib and not ours.lower_bound else None
    return Row(rule.name, rule.peer.name, state, ours, peer, ratio, rule.least_memory_ratio)


def _measure(rule: Rule, side: str, workload: Workload, state: str | None, settings: Settings) -> Peak:
    device = settings.device
    build = rule.ours if side == "ours" else rule.peer
    tiny = workloads.generate(replace(workloads.STANDARD["small"], classes=workload.classes, dtype=workload.dtype))
    build(rule.inputs(tiny, state, device))()  # loads the kernels

    call = build(rule.inputs(workload, state, device))
    stopped_after = None
    _reset_peak(device)
    baseline = _peak(device)
    with machine.MemoryCap(device, settings.memory_gib) as cap:
        if side == "ours":
            call()
        else:
            _, stopped_after = call.within(settings.peer_seconds)
    return Peak((_peak(device) - baseline) / 2**20, cap.exceeded, cap.exceeded or stopped_after is not None)


def _reset_peak(device: str) -> None:
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    else:
        ctypes.CDLL(None).malloc_trim(0)  # or the call could reuse freed pages unseen
        Path("/proc/self/clear_refs").write_text("5")


def _peak(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kib)
