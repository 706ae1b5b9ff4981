"""Peak working memory of one call, its result included, each side in a process of its own.

On the CPU this is growth of the resident set, as PyTorch's profiler cannot see NumPy's or Numba's allocations.
That needs Linux and glibc.
"""

import ctypes
import gc
import re
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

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

    @classmethod
    def of(cls, rule: str, name: str, state: str | None, ours: Peak, peer: Peak | None, least: float | None) -> "Row":
        ratio = peer.mib / ours.mib if peer and ours.mib and not ours.lower_bound else None
        return cls(rule, name, state, ours, peer, ratio, least)


def compare(rule: Rule, workload: Workload, state: str | None, settings: Settings) -> Row:
    ours = in_new_process(_measure, rule, "ours", workload, state, settings)
    peer = in_new_process(_measure, rule, "peer", workload, state, settings) if settings.peers else None
    return Row.of(rule.name, rule.peer.name, state, ours, peer, rule.least_memory_ratio)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn"), initializer=_print_to_stderr) as pool:
        return pool.submit(function, *arguments).result()


def _print_to_stderr() -> None:
    sys.stdout = sys.stderr  # peers print when they are imported


def _measure(rule: Rule, side: str, workload: Workload, state: str | None, settings: Settings) -> Peak:
    build = rule.ours if side == "ours" else rule.peer
    build(rule.inputs(workloads.tiny(workload), state, settings.device))()  # loads the kernels

    call = build(rule.inputs(workload, state, settings.device))
    if side == "ours":
        return weigh(call, settings)[0]
    peak, stopped_after = weigh(lambda: call.within(settings.peer_seconds)[1], settings)
    return replace(peak, lower_bound=peak.out_of_memory or stopped_after is not None)


def weigh(call: Callable[[], Any], settings: Settings) -> tuple[Peak, Any]:
    """Also returns the call's result, or None if it ran out of memory."""
    device, result = settings.device, None
    _reset_peak(device)
    baseline = _peak(device)
    with machine.MemoryCap(device, settings.memory_gib) as cap:
        result = call()
    return Peak((_peak(device) - baseline) / 2**20, cap.exceeded, cap.exceeded), result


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
