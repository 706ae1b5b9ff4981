"""The machine: what it is, whether it is idle, and a cap that keeps a peer from exhausting it."""

import platform
import time
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Self

import psutil
import torch

# One busy process beside PyTorch's threads can slow a peer a hundredfold.
BUSY_CORES = max(0.25, 0.05 * psutil.cpu_count())
BUSY_GPU_PERCENT = 5
FREE_SHARE = 0.75  # of the free memory, that one call may take

PACKAGES = (
    *("detassign", "torch", "numpy", "numba", "triton"),
    *("torchvision", "ultralytics", "ultralytics-opencv-headless", "pixeltable-yolox", "mmdet", "mmcv-lite"),
    *("mmyolo", "yolov5"),
)


def describe(device: str) -> dict[str, object]:
    """Hardware and versions."""
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "system": platform.platform(),
        "cpu": _processor(),
        "cores": psutil.cpu_count(),
        "threads": torch.get_num_threads(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
        "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
        "versions": versions,
    }


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


class OtherLoad:
    """How many cores other processes have kept busy, on average, since this was made."""

    def __init__(self) -> None:
        self.wall, self.used = time.perf_counter(), self._seconds_used()

    def cores(self) -> float:
        return max(0.0, (self._seconds_used() - self.used) / (time.perf_counter() - self.wall))

    @staticmethod
    def _seconds_used() -> float:
        times = psutil.cpu_times()
        return times.user + times.nice + times.system - time.process_time()


def why_busy(device: str) -> str | None:
    """Watch the machine for a second, and say what is using it, if anything is."""
    load = OtherLoad()
    time.sleep(1)
    if (cores := load.cores()) > BUSY_CORES:
        return f"other processes are using {cores:.1f} cores"
    if device == "cuda" and (percent := torch.cuda.utilization()) > BUSY_GPU_PERCENT:
        return f"the GPU is {percent}% busy"
    return None


class MemoryCap:
    """Ends a block that runs out of memory, and records that in `exceeded`.

    On the CPU the address space may grow by `gib`, and by no more than most of what is free now, so that a greedy
    call fails before the system kills a process.
    """

    def __init__(self, device: str, gib: float) -> None:
        self.gib = gib
        self.limits = device == "cpu" and hasattr(psutil, "RLIMIT_AS")  # CUDA reserves far more than it uses
        self.exceeded = False

    def __enter__(self) -> Self:
        if self.limits:
            process = psutil.Process()
            soft, hard = self.before = process.rlimit(psutil.RLIMIT_AS)
            cap = process.memory_info().vms + int(min(self.gib * 2**30, FREE_SHARE * psutil.virtual_memory().available))
            process.rlimit(psutil.RLIMIT_AS, (cap if soft == psutil.RLIM_INFINITY else min(cap, soft), hard))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if self.limits:
            psutil.Process().rlimit(psutil.RLIMIT_AS, self.before)
        # PyTorch's CPU allocator raises a plain RuntimeError.
        refused = any(text in str(error) for text in ("can't allocate memory", "std::bad_alloc"))
        self.exceeded = refused or isinstance(error, MemoryError | torch.OutOfMemoryError)
        return self.exceeded
