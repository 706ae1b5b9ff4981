"""Seconds from the end of `import torch` to the first result, in a new process with a warm kernel cache."""

import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.rule import Rule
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

rule, size, batch_size, proposals, objects, outputs = torch.load(sys.argv[1], map_location=sys.argv[2])
preset, overrides, epoch, reads, classes = rule
assigner = da.get(preset, **overrides)
if isinstance(assigner, torch.nn.Module):
    assigner.to(sys.argv[2])
objects = da.Objects(*objects, batch_size=batch_size)
if isinstance(assigner, da.Hungarian):
    priors = da.Priors.queries(outputs["boxes"].shape[1], objects, size)
else:
    priors = da.default_grid(preset, size) if proposals is None else da.Priors(proposals)
predicted = da.Predictions(**outputs) if outputs else None
assignment = assigner(priors, objects, predicted, epoch=epoch)
arguments = {"pairs": (), "heatmap": (classes,), "object_probability": (predicted,)}
for name in reads:
    value = getattr(assignment, name)
    if name in arguments:
        value(*arguments[name])
assignment.matched.cpu()
print(time.perf_counter() - start)
"""


@dataclass(frozen=True)
class Row:
    rule: str
    seconds: float


def measure(rule: Rule, workload: Workload, settings: Settings) -> Row:
    objects = (workload.boxes, workload.labels, workload.image)
    inputs = rule.inputs(workload, rule.states[0], "cpu")
    call = (rule.preset, rule.overrides(workload), rule.epoch, rule.reads, workload.classes)
    proposals = inputs.priors.boxes if rule.on_proposals else None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "inputs.pt")
        torch.save((call, workload.size, workload.batch_size, proposals, objects, inputs.outputs), path)
        command = [sys.executable, "-c", _SCRIPT, path, settings.device]
        runs = [float(subprocess.check_output(command)) for _ in range(1 + REPEATS)]
    return Row(rule.name, statistics.median(runs[1:]))  # the first run fills the cache
