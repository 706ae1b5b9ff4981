"""A whole training step in float32, stock beside patched: forward, loss, backward and SGD, on images of noise.

Each row has a new process. Its two models have the same initial weights, which a learning rate of 0 keeps. After a step
on a tiny batch they take turns, the patched one first, and each one's fastest step and lowest peak count. The peak
is beyond the weights, the optimiser's state and the images.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from benchmarks import machine, memory, timing, workloads
from benchmarks.hosts.base import Host
from benchmarks.memory import Peak
from benchmarks.settings import Settings
from benchmarks.training.criteria import HOSTED
from benchmarks.training.passes import relative_difference
from benchmarks.workloads import Workload

SECONDS = 60  # no turn begins that would end later than this
MOST_TURNS = 5


@dataclass(frozen=True)
class Model:
    title: str
    host: type[Host]
    cpu_pixels: int  # a step on the CPU takes as many images as have this many, and one at least

    def images(self, workload: Workload, settings: Settings) -> int:
        default = max(1, self.cpu_pixels // math.prod(workload.size)) if settings.device == "cpu" else math.inf
        return min(settings.step_images or default, workload.batch_size)


MODELS = {
    name: Model(title, HOSTED[name].host, images * 640**2)
    for name, title, images in (
        ("yolov8", "YOLO11n", 8),
        ("yolox", "YOLOX-tiny", 4),
        ("retinanet_torchvision", "RetinaNet R50", 1),
    )
}


@dataclass(frozen=True)
class Side:
    ms: float
    peak: Peak
    total: float | None  # None if it ran out of memory


@dataclass(frozen=True)
class Row:
    model: str
    workload: str
    images: int
    turns: int
    stock: Side
    patched: Side
    difference: float | None  # of the totals, relative
    busy: bool


def compare(model: Model, name: str, workload: Workload, settings: Settings) -> Row:
    return memory.in_new_process(_compare, model, name, workload.first(model.images(workload, settings)), settings)


def _compare(model: Model, name: str, workload: Workload, settings: Settings) -> Row:
    hosts = model.host(workload, settings.device).patched(), model.host(workload, settings.device)
    steps = [_warm_step(host, workload, settings.device) for host in hosts]

    load, start, turns = machine.OtherLoad(), time.perf_counter(), []
    while not turns or (len(turns) < MOST_TURNS and (time.perf_counter() - start) * (1 + 1 / len(turns)) < SECONDS):
        turns.append([_measure(step, settings) for step in steps])
    patched, stock = map(_best, zip(*turns, strict=True))
    difference = None if None in (patched.total, stock.total) else relative_difference(patched.total, stock.total)
    busy = load.cores() > machine.BUSY_CORES
    return Row(model.title, name, workload.batch_size, len(turns), stock, patched, difference, busy)


def _warm_step(host: Host, workload: Workload, device: str) -> Callable[[], Tensor]:
    optimiser = torch.optim.SGD(host.model.parameters(), lr=0, momentum=0.9)

    def step_on(batch: Workload) -> Callable[[], Tensor]:
        images = torch.rand(batch.batch_size, 3, *batch.size, generator=torch.Generator().manual_seed(0))
        loss = host.forward(batch.to(device), images.to(device))

        def step() -> Tensor:
            total = loss()
            total.backward()
            optimiser.step()
            optimiser.zero_grad()
            return total.detach()

        return step

    step_on(workloads.tiny(workload).first(1))()
    return step_on(workload)


def _measure(step: Callable[[], Tensor], settings: Settings) -> Side:
    peak, result = memory.weigh(lambda: timing.time_once(step, settings), settings)
    return Side(result[0], peak, float(result[1])) if result else Side(math.inf, peak, None)


def _best(turns: tuple[Side, ...]) -> Side:
    fastest = min(turns, key=lambda side: side.ms)
    peak = min((side.peak for side in turns), key=lambda peak: (peak.out_of_memory, peak.mib))
    return Side(fastest.ms, peak, fastest.total)
