"""`audit`: checks its arguments, and runs every trial and the advice."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

from detassign.audit.advice import advise
from detassign.audit.checkpoint import Checkpoint
from detassign.audit.methods import Method
from detassign.audit.placing import Placed, Scaling
from detassign.audit.report import Audit
from detassign.audit.survey import survey
from detassign.audit.trial import Stage, Trial, stages_of
from detassign.datasets.collector import Progress
from detassign.datasets.dataset import Dataset
from detassign.datasets.reading import read_dataset
from detassign.rules.base import Rule
from detassign.structures.checks import check_count

MethodLike = str | Rule | Method
Assumed = Literal["start", "end", "both"]

NEGLIGIBLE, ADVICE_IMAGES = 1e-3, 1000


def audit(
    dataset: Dataset | str | os.PathLike[str],
    method: MethodLike | Sequence[MethodLike] = "yolov8",
    imgsz: int = 640,
    *,
    side: Literal["long", "short"] = "long",
    max_size: int | None = None,
    scale_range: tuple[float, float] | None = None,
    predictions: Assumed = "both",
    weights: str | os.PathLike[str] | None = None,
    negligible: float = NEGLIGIBLE,
    advice_images: int = ADVICE_IMAGES,
    seed: int = 0,
    progress: Progress | None = None,
) -> Audit:
    """Runs rules over every object of a data set, and finds those that they do not teach.

    Args:
        dataset: From `read_dataset`, or a path for it. Images are needed only with `weights`.
        method: A preset's name, a `Rule` or a `Method`, or several. Advice is for the first.
        imgsz: The length in pixels that each image's `side` is scaled to.
        side: `"long"` or `"short"`.
        max_size: With `side="short"`, the limit of the long side; by default 5/3 of `imgsz`.
        scale_range: (low, high). Each result is repeated with every image scaled by a uniform draw from it.
        predictions: For rules that read them, stand-ins for the `"start"` of training, its `"end"`, or `"both"`.
        weights: An Ultralytics detection checkpoint, in place of stand-ins. It is a pickle: load only what you trust.
        negligible: An object whose best soft target is below this is lost too. With 0, any positive is enough.
        advice_images: Advice is measured on a sample of at most this many images. With 0 there is none.
        seed: For that sample, the scales and fitted anchors.
        progress: Called now and then with a stage's name, how much of it is done, and its total.

    Raises:
        ValueError: An argument is wrong, or a rule cannot take its priors.
        DatasetError: The set cannot be read, or image sizes are unknown.
    """
    methods, scaling = named_apart(method), Scaling(imgsz, side, max_size, scale_range, seed)
    check_settings(predictions, negligible, advice_images)
    report = progress or (lambda stage, done, total: None)
    if not isinstance(dataset, Dataset):
        dataset = read_dataset(dataset, progress=progress)
    path = None if weights is None else Path(weights)
    trials = plan_trials(dataset, methods, scaling, predictions, path)
    results = tuple(survey(trial, negligible, report) for trial in trials)
    first = [result.trial for result in results if result.method == methods[0].name and not result.augmented]
    advice = advise(first, _stages(predictions, path), advice_images, negligible, report) if advice_images else None
    return Audit(dataset, scaling, negligible, path, results, advice)


def check_settings(predictions: Assumed, negligible: float, advice_images: int = 0) -> None:
    if predictions not in ("start", "end", "both"):
        raise ValueError(f"predictions is {predictions!r}; expected 'start', 'end' or 'both'")
    if not isinstance(negligible, int | float) or not 0 <= negligible <= 1:
        raise ValueError(f"negligible is {negligible!r}; expected a target from 0 to 1")
    check_count("advice_images", advice_images, low=0)


def named_apart(method: MethodLike | Sequence[MethodLike]) -> list[Method]:
    """The methods, with a number after each name that repeats."""
    given = method if isinstance(method, Sequence) and not isinstance(method, str) else [method]
    if not given:
        raise ValueError("method is empty; expected at least one")
    methods, seen = [], Counter[str]()
    for each in map(Method.of, given):
        seen[each.name] += 1
        methods.append(each if seen[each.name] == 1 else replace(each, name=f"{each.name}#{seen[each.name]}"))
    return methods


def plan_trials(
    dataset: Dataset, methods: Sequence[Method], scaling: Scaling, predictions: Assumed, weights: Path | None
) -> list[Trial]:
    place = cache(partial(Placed, dataset))
    if not len(place(scaling, False)):
        raise ValueError(f"{dataset.path} has no objects to audit")
    checkpoint = None if weights is None else Checkpoint(weights, dataset)
    return [
        Trial(place(each, method.rotated), method, stage, checkpoint)
        for method in methods
        for each in dict.fromkeys([replace(scaling, scale_range=None), scaling])
        for stage in stages_of(method, _stages(predictions, weights))
    ]


def _stages(predictions: Assumed, weights: Path | None) -> tuple[Stage, ...]:
    if weights is not None:
        return ("weights",)
    return ("start", "end") if predictions == "both" else (predictions,)
