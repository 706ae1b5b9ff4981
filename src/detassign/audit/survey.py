"""Runs a trial over all images, and keeps a few numbers for each object."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import numpy as np
import torch

from detassign.audit.causes import explain
from detassign.audit.methods import level_strides
from detassign.audit.placing import Integers
from detassign.audit.results import Cause, Result
from detassign.audit.trial import Step, Trial
from detassign.datasets.collector import Progress


def survey(trial: Trial, negligible: float, progress: Progress) -> Result:
    placed, images = trial.placed, trial.placed.occupied()
    grid = trial.grid(placed.canvases[images[0]])
    strides = () if grid is None else level_strides(grid)
    levels = len(strides) or 1
    counts, level_weights = np.zeros((len(placed), levels), np.int32), np.zeros(levels)
    target, weight = np.zeros((2, len(placed)), np.float32)
    cause, neighbour = np.zeros(len(placed), np.int8), np.full(len(placed), -1)
    stage, done, priors = f"Assigning with {trial.name}", 0, 0

    progress(stage, done, len(images))
    for step in _steps_ahead(trial, images):
        index, positives = step.indexes, step.positives()
        level = np.cumsum(step.priors.counts).searchsorted(positives.prior, side="right")
        own = np.bincount(positives.owner * levels + level, minlength=len(index) * levels).reshape(-1, levels)
        level_weights += np.bincount(level, positives.target, levels)
        counts[index], target[index] = own, step.best_targets(positives)
        weight[index] = np.bincount(positives.owner, positives.target, len(index))
        cause[index[target[index] < negligible]] = Cause.NEGLIGIBLE

        unmatched = np.flatnonzero(~own.any(1) & ~trial.dropped[index])
        if len(unmatched):
            cause[index[unmatched]], rivals = explain(trial, step, unmatched)
            neighbour[index[unmatched]] = np.where(rivals >= 0, placed.rows[rivals], -1)
        priors += _priors_in(step)
        done += len(step.images)
        progress(stage, done, len(images))

    cause[trial.dropped] = Cause.DROPPED
    return Result(trial, priors / len(images), strides, counts, level_weights, target, weight, cause, neighbour)


def count_lost(trial: Trial, images: Integers, negligible: float) -> tuple[int, float]:
    """How many objects of `images` are lost, and the mean number of priors. This spares the search for causes."""
    lost = priors = 0
    for step in trial.steps(images):
        positives = step.positives()
        lost += len(step.indexes) - len(np.unique(positives.owner[positives.target >= negligible]))
        priors += _priors_in(step)
    return lost, priors / len(images)


def _steps_ahead(trial: Trial, images: Integers) -> Iterator[Step]:
    """The next batch's kernels run while this one is summed up, which would otherwise leave all cores but one idle."""
    steps = trial.steps(images)
    if torch.get_num_threads() == 1 or trial.checkpoint is not None:  # A network keeps one image's outputs.
        yield from steps
        return
    context = copy_context()  # It holds the choice of backend.
    with ThreadPoolExecutor(1) as helper:
        step = next(steps, None)
        while step is not None:
            following = helper.submit(context.run, lambda: next(steps, None))
            yield step
            step = following.result()


def _priors_in(step: Step) -> int:
    return len(step.priors) * len(step.images)
