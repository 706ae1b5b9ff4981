"""Milliseconds for a loss's forward and backward pass, assignment included, ours beside its host's.

Both start from the raw outputs as the host's head leaves them. Where that is a map for each level, ours is timed with
the copy that joins them. On the CPU the host is run on one image, which warms it up, and then on as many as fill its
time. If those are not all, what it took is a lower bound, and the totals are compared on those images.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

import torch

from benchmarks import machine, timing
from benchmarks.settings import Settings
from benchmarks.timing import Row, Times
from benchmarks.training.criterion import Criterion
from benchmarks.training.passes import Batch, Pass, grow, relative_difference
from benchmarks.workloads import Workload

Side = Callable[[int], Pass]  # on this many of the first images


def compare(criterion: Criterion, name: str, workload: Workload, state: str, settings: Settings) -> Row:
    """Through `da.criterion`."""
    batch = criterion.batch(workload, state, settings.device)
    return _compare(criterion, partial(criterion.ours, batch), criterion.least_ratios, name, batch, state, settings)


def compare_adapter(criterion: Criterion, name: str, workload: Workload, state: str, settings: Settings) -> Row:
    """Through the host's own model, patched."""
    batch = criterion.batch(workload, state, settings.device)
    ours = partial(Pass.of, criterion.host(workload, settings.device).patched(), batch)
    return _compare(criterion, ours, criterion.least_adapter_ratios, name, batch, state, settings)


def _compare(
    criterion: Criterion,
    ours: Side,
    least_ratios: dict[tuple[str, str], float],
    name: str,
    batch: Batch,
    state: str,
    settings: Settings,
) -> Row:
    load, host = machine.OtherLoad(), criterion.host
    times, total = _time_ours(ours(batch.workload.batch_size), settings)
    if not total.isfinite():
        raise ArithmeticError(f"the loss of {criterion.name} on {name}, {state}, is {total}")
    row = Row(criterion.name, host.name if host else "", name, state, least_ratios.get((settings.device, name)), times)
    logits = batch.outputs.objectness if batch.outputs.logits is None else batch.outputs.logits
    row.floor = _floor(logits.numel(), logits.dtype, settings)

    if host and settings.peers:
        theirs = _add_peer(row, partial(Pass.of, host(batch.workload, settings.device), batch), batch, settings)
        if row.peer:
            images = row.peer.stopped_after_images
            row.difference = relative_difference(ours(images)() if images else total, theirs)
    row.busy = load.cores() > machine.BUSY_CORES
    return row


def _time_ours(call: Pass, settings: Settings) -> tuple[Times, torch.Tensor]:
    call()
    ms, total = timing.time_once(call, settings)
    return Times.once(ms) if ms > timing.SLOW_MS / 2 else timing.repeat(call, settings), total


@lru_cache
def _floor(count: int, dtype: torch.dtype, settings: Settings) -> Times:
    """A sigmoid is the gradient of the cross-entropy where everything is background."""
    logits = torch.full((count,), -4.6, dtype=dtype, device=settings.device)
    return timing.repeat(logits.sigmoid, replace(settings, seconds=settings.seconds / 3))


def _add_peer(row: Row, peer: Side, batch: Batch, settings: Settings) -> torch.Tensor | None:
    """Returns its total."""
    seconds, total = timing.peer_seconds(row, settings), None

    def attempt(images: int) -> float:
        nonlocal total
        call, whole = peer(images), images == batch.workload.batch_size
        if settings.device == "cuda" or row.peer is None:
            call()
        ms, total = timing.time_once(call, settings)
        quick = whole and ms <= timing.SLOW_MS
        row.add_peer(timing.repeat(call, settings) if quick else Times.once(ms, None if whole else images))
        factor = 1000 * seconds / ms
        return factor if factor > timing.MARGIN else 1

    with machine.MemoryCap(settings.device, settings.memory_gib) as cap:
        grow(batch, attempt)
    row.peer_out_of_memory = cap.exceeded
    return total
