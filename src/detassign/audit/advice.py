"""Changes that might lose fewer objects, each measured by running again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from detassign.audit.fitting import fit_anchors
from detassign.audit.methods import Method, level_strides
from detassign.audit.placing import Integers, Placed, members, padded
from detassign.audit.survey import count_lost
from detassign.audit.trial import Stage, Trial, stages_of
from detassign.audit.wording import percent
from detassign.datasets.collector import Progress
from detassign.rules.ensure_positives import EnsurePositives
from detassign.rules.presets import PRESETS

_LARGER = (1.5, 2)
_FINE_STRIDE = 4
_OTHER_METHODS = ("yolox", "yolov5")
_MOST_OBJECTS = 50_000


@dataclass(frozen=True)
class Remedy:
    """A change, and what it did to the sample.

    Attributes:
        change: In words.
        how: The option or call that makes the change.
        priors: The mean number in an image.
        lost: The share of objects lost, for each kind of predictions.
    """

    change: str
    how: str
    priors: float
    lost: dict[str, float]


@dataclass(frozen=True)
class Advice:
    """What was tried for `method` on a sample of `images` with `objects`. The `remedies` that lose least come first."""

    method: str
    images: int
    objects: int
    baseline: Remedy
    remedies: list[Remedy]

    def sentence(self, remedy: Remedy) -> str:
        """Such as "at 960 px, 4.1% are lost, not 18%, with 2.25 times the priors"."""
        when = {"start": " at the start", "end": " at the end"}
        figures = (
            f"{percent(share)} are lost{when.get(stage, '')}, not {percent(self.baseline.lost[stage])}"
            for stage, share in remedy.lost.items()
        )
        return f"{remedy.change}, {', and '.join(figures)}, with {self.cost(remedy):.3g} times the priors"

    def cost(self, remedy: Remedy) -> float:
        return remedy.priors / self.baseline.priors


class _Change(NamedTuple):
    change: str
    how: str
    make: Callable[[], tuple[Placed, Method]]


def advise(
    trials: Sequence[Trial], wanted: tuple[Stage, ...], sample: int, negligible: float, progress: Progress
) -> Advice:
    """For one method's `trials` without augmentation, on at most `sample` images. `wanted` are the audit's stages."""
    trial = trials[0]
    images = _sample(trial.placed, sample)
    index = members(trial.placed.starts, images)[0]
    stages = tuple(each.stage for each in trials)

    def measure(change: str, how: str, placed: Placed, method: Method) -> Remedy:
        # Beside a rule that reads no predictions, one that does is judged by its worse stage.
        own = stages_of(method, stages if stages != ("none",) else wanted)
        counts = {
            stage: count_lost(Trial(placed, method, stage, trial.checkpoint), images, negligible) for stage in own
        }
        worst, priors = max(counts.values())
        return Remedy(change, how, priors, {stage: counts.get(stage, (worst,))[0] / len(index) for stage in stages})

    baseline = measure("as it is", "", trial.placed, trial.method)
    changes, remedies = list(_changes(trial)) if any(baseline.lost.values()) else [], []
    for done, (change, how, make) in enumerate(changes):
        progress(f"Trying it {change}", done, len(changes))
        try:
            remedies.append(measure(change, how, *make()))
        except ValueError:  # The rule does not allow this change, or there are too few sizes to fit anchors to.
            continue
    remedies.sort(key=lambda remedy: (sum(remedy.lost.values()), remedy.priors))
    return Advice(trial.method.name, len(images), len(index), baseline, remedies)


def _sample(placed: Placed, most: int) -> Integers:
    images = np.random.default_rng(placed.scaling.seed).permutation(placed.occupied())[:most]
    objects = np.diff(placed.starts)[images]
    chosen: Integers = images[objects.cumsum() - objects < _MOST_OBJECTS]
    return np.sort(chosen)


def _changes(trial: Trial) -> Iterator[_Change]:
    placed, method = trial.placed, trial.method
    for factor in _LARGER:
        size = int(padded(placed.scaling.imgsz * factor))
        limit = placed.scaling.max_size and placed.scaling.max_size * size // placed.scaling.imgsz
        how = f"--imgsz {size}" + f" --max-size {limit}" * (limit is not None)
        yield _Change(f"at {size} px", how, partial(_enlarged, trial, size, limit))

    grid = trial.grid(placed.canvases[placed.occupied()[0]])
    if grid is not None and trial.checkpoint is None:  # A network's levels are fixed.
        strides, per_level = level_strides(grid), grid.layout.shapes_per_cell
        if len(strides) > 1 and strides[0] == 2 * _FINE_STRIDE:
            finer = (_FINE_STRIDE, *strides)
            how = "--strides " + " ".join(f"{stride:g}" for stride in finer)
            yield _Change(f"with a stride-{_FINE_STRIDE} level", how, lambda: (placed, method.with_strides(finer)))
        if grid.layout.has_boxes and max(per_level) > 1:
            yield _Change(
                "with fitted anchors",
                "detassign anchors",
                lambda: (placed, method.with_shapes(fit_anchors(placed, per_level))),
            )

    yield _Change(
        "with EnsurePositives",
        f"--method {method.name}+ensure" if method.name in PRESETS else "da.EnsurePositives(rule)",
        lambda: (placed, replace(method, rule=EnsurePositives(method.rule))),
    )
    for name in _OTHER_METHODS:
        if name != method.name and not placed.rotated:
            yield _Change(f"with {name}", f"--method {name}", partial(_other, placed, name))


def _enlarged(trial: Trial, size: int, limit: int | None) -> tuple[Placed, Method]:
    placed = trial.placed
    return Placed(placed.dataset, replace(placed.scaling, imgsz=size, max_size=limit), placed.rotated), trial.method


def _other(placed: Placed, name: str) -> tuple[Placed, Method]:
    return placed, Method.of(name)
