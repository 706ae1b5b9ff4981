"""Milliseconds a batch, ours beside the peer's.

A call is made once to warm up, and then repeated. Slow peers are spared that:

- On the CPU, a peer whose first call takes over a second is run only that once, with no separate warm-up.
- A peer that goes image by image is stopped when its time is spent. On the CPU, one that takes a padded batch is
  given only as many images as fill that time, padded as before. What it took is given as a lower bound, and the
  results are compared on the images that it finished. Its time is raised, up to a limit, where the least ratio
  needs more.
"""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks import agreement, machine
from benchmarks.peers.base import Peer
from benchmarks.rule import Rule
from benchmarks.settings import Settings
from benchmarks.workloads import Workload

LEAST_REPEATS = 3
SLOW_MS = 1000
MARGIN = 1.25  # a peer may run this many times as long as the least ratio needs
MOST_SECONDS = 30  # but no longer than this, unless the settings say so


@dataclass(frozen=True)
class Times:
    """The quartiles of one call's repeats, in milliseconds."""

    low: float
    median: float
    high: float
    repeats: int
    warmed_up: bool = True
    stopped_after_images: int | None = None  # if set, the time is theirs alone: a lower bound

    @classmethod
    def once(cls, ms: float, stopped_after_images: int | None = None, warmed_up: bool = True) -> "Times":
        return cls(ms, ms, ms, 1, warmed_up, stopped_after_images)


@dataclass
class Row:
    rule: str
    peer_name: str
    workload: str
    state: str | None
    least_ratio: float | None
    ours: Times
    positives: int | None = None  # or pairs, where those are the result
    peer: Times | None = None
    peer_out_of_memory: bool = False
    ratio: float | None = None
    lower_bound: bool = False  # of the peer's time and of the ratio
    differing: int | None = None  # priors on which the two results disagree
    difference: float | None = None  # of two losses' totals, relative
    floor: Times | None = None  # of a loss: one pass that reads the logits and writes their gradient
    busy: bool = False

    def add_peer(self, times: Times) -> None:
        self.peer, self.ratio = times, times.median / self.ours.median
        self.lower_bound = times.stopped_after_images is not None


def compare(rule: Rule, name: str, workload: Workload, state: str | None, settings: Settings) -> Row:
    inputs = rule.inputs(workload, state, settings.device)
    load = machine.OtherLoad()
    step = rule.ours(inputs)
    ours = step()
    positives = len(ours["pairs"]) if "pairs" in ours else int((ours["matched"] >= 0).sum())
    least_ratio = rule.least_ratios.get((settings.device, name))
    row = Row(rule.name, rule.peer.name, name, state, least_ratio, repeat(step, settings), positives)

    if settings.peers:
        with machine.MemoryCap(settings.device, math.inf):  # converting inputs and results takes memory too
            _add_peer(row, rule.peer(inputs), ours, inputs.workload, settings)
        row.peer_out_of_memory = row.peer is None
    row.busy = load.cores() > machine.BUSY_CORES
    return row


def peer_seconds(row: Row, settings: Settings) -> float:
    needed = MARGIN * (row.least_ratio or 0) * row.ours.median / 1000
    return max(settings.peer_seconds, min(needed, MOST_SECONDS))


def _add_peer(row: Row, peer: Peer, ours: dict[str, Any], workload: Workload, settings: Settings) -> None:
    with machine.MemoryCap(settings.device, settings.memory_gib):
        times, result = _measure_peer(peer, peer_seconds(row, settings), settings)
        row.add_peer(times)
    if row.peer:
        images = row.peer.stopped_after_images
        row.differing = agreement.count_differing(ours, peer, result, workload, images or workload.batch_size)


def _measure_peer(peer: Peer, seconds: float, settings: Settings) -> tuple[Times, Any]:
    """Also returns the first call's result."""
    warmed_up = settings.device == "cuda"
    if warmed_up:  # there, a first call can spend seconds loading kernels
        peer.within(seconds)
    else:
        peer.shorten(seconds)
    ms, (result, stopped_after) = time_once(lambda: peer.within(seconds), settings)
    if ms > SLOW_MS or stopped_after:
        return Times.once(ms, stopped_after, warmed_up), result
    return repeat(peer, settings), result


def repeat(call: Callable[[], Any], settings: Settings) -> Times:
    samples: list[float] = []
    deadline = time.perf_counter() + settings.seconds
    while len(samples) < LEAST_REPEATS or time.perf_counter() < deadline:
        samples.append(time_once(call, settings)[0])
    return Times(*statistics.quantiles(samples, method="inclusive"), len(samples))


def time_once(call: Callable[[], Any], settings: Settings) -> tuple[float, Any]:
    synchronize = torch.cuda.synchronize if settings.device == "cuda" else lambda: None
    synchronize()
    start = time.perf_counter()
    result = call()
    synchronize()
    return 1000 * (time.perf_counter() - start), result
