"""What EnsurePositives saves and costs on a data set at 640 px: `python -m benchmarks.ensure_positives PATH`."""

import argparse
import time
from dataclasses import replace

import numpy as np

import detassign as da
from detassign.audit.methods import Method
from detassign.audit.placing import Placed, Scaling
from detassign.audit.trial import Trial, stages_of

BATCH, REPEATS = 16, 7


def measure(trial: Trial) -> np.ndarray:
    """For the rule alone and then wrapped: the objects lost, and the sum over the batches of the median seconds."""
    rules, totals = (trial.method.rule, da.EnsurePositives(trial.method.rule)), np.zeros((2, 2))
    images = trial.placed.occupied()
    for first in range(0, len(images), BATCH):
        for step in trial.steps(images[first : first + BATCH]):
            for total, rule in zip(totals, rules, strict=True):
                seconds = []
                for _ in range(REPEATS):
                    started = time.perf_counter()
                    assignment = rule(step.priors, step.assignment.objects, step.predictions)
                    seconds.append(time.perf_counter() - started)
                total += int(assignment.lost().sum()), np.median(seconds)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--format")
    parser.add_argument("--image-sizes")
    placed = Placed(da.read_dataset(**vars(parser.parse_args())), Scaling(640))
    print(f"{len(placed):,} objects.\n\n| rule | lost | with `EnsurePositives` | time |\n| --- | --: | --: | --: |")
    for name in ("yolov8", "atss", "fcos", "retinanet"):
        method = Method.of(name)
        method = replace(method, head=replace(method.head, min_side=0))
        for stage in stages_of(method, ("start", "end")):
            trial = Trial(placed, method, stage)
            (lost, seconds), (left, longer) = measure(trial)
            print(f"| {trial.name} | {lost:,.0f} | {left:,.0f} | {longer / seconds:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
