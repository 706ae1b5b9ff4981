"""Milliseconds a batch, ours beside the peer's."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks import machine
from benchmarks.peers.base import to_matched
from benchmarks.rules import Rule
from benchmarks.settings import Settings
from benchmarks.workloads import Workload

LEAST_REPEATS = 3


@dataclass(frozen=True)
class Times:
    """The quartiles of one call's repeats, in milliseconds."""

    low: float
    median: float
    high: float
    repeats: int


@dataclass
class Row:
    rule: str
    peer_name: str
    workload: str
    state: str | None
    least_ratio: float | None
    ours: Times
    positives: int
    peer: Times | None = None
    peer_out_of_memory: bool = False
    ratio: float | None = None
    differing: int | None = None  # priors on which the two results disagree
    busy: bool = False


def compare(rule: Rule, name: str, workload: Workload, state: str | None, settings: Settings) -> Row:
    inputs = rule.inputs(workload, state, settings.device)
    load = machine.OtherLoad()
    times, result = measure(rule.ours(inputs), settings)
    matched = result["matched"]
    least_ratio = rule.least_ratios.get((settings.device, name))
    row = Row(rule.preset, rule.peer.name, name, state, least_ratio, times, int((matched >= 0).sum()))

    if settings.peers:
        peer = rule.peer(inputs)
        with machine.MemoryCap(settings.device, settings.memory_gib) as cap:
            row.peer, result = measure(peer, settings)
        row.peer_out_of_memory = cap.exceeded
        if row.peer:
            row.ratio = row.peer.median / row.ours.median
            row.differing = int((to_matched(peer.indices(result), inputs.workload.counts()) != matched).sum())
    row.busy = load.cores() > machine.BUSY_CORES
    return row


def measure(call: Callable[[], Any], settings: Settings) -> tuple[Times, Any]:
    """Call once to warm up, then repeat until the time is spent. Also returns the first call's result."""
    synchronize = torch.cuda.synchronize if settings.device == "cuda" else lambda: None
    result = call()
    synchronize()

    samples: list[float] = []
    deadline = time.perf_counter() + settings.seconds
    while len(samples) < LEAST_REPEATS or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        synchronize()
        samples.append(1000 * (time.perf_counter() - start))
    return Times(*statistics.quantiles(samples, method="inclusive"), len(samples)), result
