"""Seconds from the end of `import torch` to the first result, in a new process with a warm kernel cache."""

import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.rules import Rule
from benchmarks.settings import Settings
from benchmarks.workloads import Workload

WORKLOAD = "small"
MOST_SECONDS = 1.5
REPEATS = 3

# A script of its own, so that it imports nothing but what a user's would. Reading the inputs, and on a GPU
# creating the CUDA context, are inside the time.
_SCRIPT = """
import sys, time
import torch

start = time.perf_counter()
import detassign as da

preset, reads, size, batch_size, objects, outputs = torch.load(sys.argv[1], map_location=sys.argv[2])
objects = da.Objects(*objects, batch_size=batch_size)
assignment = da.get(preset)(da.default_grid(preset, size), objects, da.Predictions(**outputs) if outputs else None)
for name in reads:
    getattr(assignment, name).cpu()
print(time.perf_counter() - start)
"""


@dataclass(frozen=True)
class Row:
    rule: str
    seconds: float


def measure(rule: Rule, workload: Workload, settings: Settings) -> Row:
    objects = (workload.boxes, workload.labels, workload.image)
    outputs = rule.inputs(workload, rule.states[0], "cpu").outputs
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "inputs.pt")
        torch.save((rule.preset, rule.reads, workload.size, workload.batch_size, objects, outputs), path)
        command = [sys.executable, "-c", _SCRIPT, path, settings.device]
        runs = [float(subprocess.check_output(command)) for _ in range(1 + REPEATS)]
    return Row(rule.preset, statistics.median(runs[1:]))  # the first run fills the cache
