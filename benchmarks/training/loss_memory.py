"""Peak memory of a loss's forward and backward pass, beyond its inputs and their gradients.

Each criterion has a new process, in which ours goes first. On the CPU the host gets as many of the first images as fill
its time, or more where the least ratio needs it. If those are not all, its peak is a lower bound.
"""

import time
from dataclasses import replace

from benchmarks import memory, timing, workloads
from benchmarks.hosts.base import Host
from benchmarks.memory import Peak, Row
from benchmarks.settings import Settings
from benchmarks.training.criterion import Criterion
from benchmarks.training.passes import Batch, Pass, grow
from benchmarks.workloads import Workload

WORKLOAD = "drone"
LEAST_RATIO = 4
LEAST_MIB = 1.0  # the resident set shows nothing finer


def compare(criterion: Criterion, workload: Workload, settings: Settings) -> list[Row]:
    """A row for each state."""
    return memory.in_new_process(_compare, criterion, workload, settings)


def _compare(criterion: Criterion, workload: Workload, settings: Settings) -> list[Row]:
    tiny = criterion.batch(workloads.tiny(workload), criterion.states[0], settings.device)
    criterion.ours(tiny, tiny.workload.batch_size)()  # loads the kernels
    batches = {state: criterion.batch(workload, state, settings.device) for state in criterion.states}
    ours = {state: _weigh(criterion.ours(batch, workload.batch_size), settings) for state, batch in batches.items()}

    peers = {}
    if settings.peers:
        host = criterion.host(workload, settings.device)
        Pass.of(host, tiny, 1)()
        peers = {state: _weigh_peer(host, batch, ours[state], settings) for state, batch in batches.items()}
    name = criterion.host.name
    return [Row.of(criterion.name, name, state, ours[state], peers.get(state), LEAST_RATIO) for state in ours]


def _weigh(call: Pass, settings: Settings) -> Peak:
    peak, _ = memory.weigh(call, settings)
    gradients = sum(leaf.nbytes for leaf in call.leaves) / 2**20
    return replace(peak, mib=max(peak.mib - gradients, LEAST_MIB))


def _weigh_peer(host: Host, batch: Batch, ours: Peak, settings: Settings) -> Peak:
    peaks = []

    def attempt(images: int) -> float:
        call, start = Pass.of(host, batch, images), time.perf_counter()
        peak = _weigh(call, settings)
        seconds = time.perf_counter() - start
        peaks.append(replace(peak, lower_bound=peak.out_of_memory or images < batch.workload.batch_size))
        needed = timing.MARGIN * LEAST_RATIO * ours.mib / peak.mib
        factor = max(settings.peer_seconds / seconds, min(needed, timing.MOST_SECONDS / seconds))
        return factor if factor > timing.MARGIN and not peak.out_of_memory else 1

    grow(batch, attempt)
    return peaks[-1]
