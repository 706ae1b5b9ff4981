"""YOLOv5's AutoAnchor: how well shapes fit a data set, and a search for better ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from detassign.anchors.kmeans import cluster
from detassign.anchors.sizes import (
    Array,
    Shapes,
    ShapesLike,
    Summary,
    as_array,
    checked_sizes,
    deal,
    flatten,
    nest,
    summarise,
)
from detassign.structures.checks import check_count, check_number

_LEAST_SIDE = 2.0
_STARTS = 30
_MUTATION_RATE, _MUTATION_SPREAD, _MUTATION_LIMITS = 0.9, 0.1, (0.3, 3.0)


class AnchorFit(NamedTuple):
    """A shape suits an object if each side of one is less than `max_ratio` times that of the other.

    Attributes:
        best_possible_recall: The share of objects that some shape suits.
        shapes_per_object: The mean number of shapes that suit an object.
        fitness: The mean over objects of the best shape's worse ratio of sides, smaller over larger; 0 if none suits.
    """

    best_possible_recall: float
    shapes_per_object: float
    fitness: float


class AutoAnchorResult(NamedTuple):
    """The shapes to train with, whether they are new, and the fit of the given ones and of these, without jitter."""

    shapes: Shapes
    changed: bool
    before: AnchorFit
    after: AnchorFit


def anchor_fit(sizes: ArrayLike, shapes: ShapesLike, max_ratio: float = 4.0) -> AnchorFit:
    """How well a `Grid`'s `shapes` fit objects of these `[N, 2]` (width, height).

    >>> anchor_fit([[10, 20], [10, 100]], [[(10, 10)], [(20, 20)]])
    AnchorFit(best_possible_recall=0.5, shapes_per_object=1.0, fitness=0.25)
    """
    check_number("max_ratio", max_ratio, above=1)
    return _fit(checked_sizes(sizes), flatten(shapes)[0], max_ratio)


def evolve_anchors(
    sizes: ArrayLike, shapes: ShapesLike, *, max_ratio: float = 4.0, rounds: int = 1000, seed: int = 0
) -> Shapes:
    """`shapes` after random mutations, each kept if it raises the fitness; smallest area first.

    Objects with both sides below 2 pixels are left out, and a mutation leaves no side below that.
    """
    _check_search(max_ratio, rounds, seed)
    values, (flat, per_level) = _large_enough(checked_sizes(sizes)), flatten(shapes)
    evolved = _evolve(summarise(values), flat, max_ratio, rounds, np.random.default_rng(seed))
    # The search saw a summary, which may mislead it about a small gain.
    improved = _fit(values, evolved, max_ratio).fitness > _fit(values, flat, max_ratio).fitness
    return deal(evolved if improved else flat, per_level)


def auto_anchor(
    sizes: ArrayLike,
    shapes: ShapesLike,
    *,
    image: ArrayLike | None = None,
    max_ratio: float = 4.0,
    enough_recall: float = 0.98,
    training_size: float = 640,
    rounds: int = 1000,
    seed: int = 0,
) -> AutoAnchorResult:
    """Keeps `shapes` if they suit enough objects. Else tries k-means and evolution, and adopts that if more are suited.

    Args:
        sizes: `[N, 2]` (width, height) at the training size, as `object_sizes` returns them.
        shapes: The present `shapes` of the `Grid`. The result has as many on each level.
        image: `[N]`: each object's image. Recall is judged with each image scaled by a draw from 0.9 to 1.1; without
            this, each object is.
        max_ratio: See `AnchorFit`.
        enough_recall: Above this, there is no search. 1 always searches.
        training_size: The longest side of the random shapes that replace k-means where too few sizes differ.
        rounds: The number of mutations.
        seed: Equal seeds give equal results.
    """
    _check_search(max_ratio, rounds, seed)
    check_number("training_size", training_size, above=_LEAST_SIDE)
    if not isinstance(enough_recall, int | float) or not 0 <= enough_recall <= 1:
        raise ValueError(f"enough_recall is {enough_recall!r}; expected a number from 0 to 1")
    values, (present, per_level) = checked_sizes(sizes), flatten(shapes)
    random = np.random.default_rng(seed)
    jittered, before = _jittered(values, image, random), _fit(values, present, max_ratio)
    recall = _fit(jittered, present, max_ratio).best_possible_recall
    if recall <= enough_recall:
        summary = summarise(_large_enough(values))
        if len(summary.weights) >= len(present):
            start = cluster(summary, len(present), "euclidean", _STARTS, random)
        else:
            start = np.sort(random.uniform(_LEAST_SIDE, training_size, present.size)).reshape(-1, 2)
        found = _evolve(summary, start, max_ratio, rounds, random)
        if _fit(jittered, found, max_ratio).best_possible_recall > recall:
            return AutoAnchorResult(deal(found, per_level), True, before, _fit(values, found, max_ratio))
    return AutoAnchorResult(nest(present, per_level), False, before, before)


def _closeness(sides: Array, shape: Array) -> Array:
    """`[M]`: for `[2, M]` sides, the worse of the two ratios, smaller over larger."""
    ratios: Array = np.minimum(sides, shape[:, None]) / np.maximum(sides, shape[:, None])
    worse: Array = np.minimum(ratios[0], ratios[1])
    return worse


def _fit(sizes: Array, shapes: Array, max_ratio: float) -> AnchorFit:
    sides, best, suited = np.ascontiguousarray(sizes.T), np.zeros(len(sizes)), 0
    for shape in shapes:
        closeness = _closeness(sides, shape)
        suited += int(np.count_nonzero(closeness > 1 / max_ratio))
        best = np.maximum(best, closeness)
    recalled = best > 1 / max_ratio
    return AnchorFit(float(recalled.mean()), suited / len(sizes), float((best * recalled).mean()))


def _evolve(summary: Summary, shapes: Array, max_ratio: float, rounds: int, random: np.random.Generator) -> Array:
    def fitness(candidate: Array) -> float:
        best = np.maximum.reduce([_closeness(summary.sides, shape) for shape in candidate.astype(np.float32)])
        return float((best * (best > 1 / max_ratio) * summary.weights).sum())

    record = fitness(shapes)
    for _ in range(rounds):
        mutant = np.maximum(shapes * _mutation(shapes.shape, random), _LEAST_SIDE)
        if (score := fitness(mutant)) > record:
            shapes, record = mutant, score
    return shapes


def _mutation(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """A factor for each side, not all of them 1."""
    while True:
        change = _MUTATION_SPREAD * random.random() * random.standard_normal(shape)
        factors: Array = np.clip(1 + change * (random.random(shape) < _MUTATION_RATE), *_MUTATION_LIMITS)
        if (factors != 1).any():
            return factors


def _jittered(sizes: Array, image: ArrayLike | None, random: np.random.Generator) -> Array:
    if image is None:
        return sizes * random.uniform(0.9, 1.1, (len(sizes), 1))
    numbers = as_array("image", image)
    if numbers.shape != (len(sizes),):
        raise ValueError(f"image has shape {list(numbers.shape)}; expected [{len(sizes)}], as sizes")
    images, member = np.unique(numbers, return_inverse=True)
    jittered: Array = sizes * random.uniform(0.9, 1.1, (len(images), 1))[member]
    return jittered


def _large_enough(sizes: Array) -> Array:
    large: Array = sizes[(sizes >= _LEAST_SIDE).any(1) & (sizes > 0).all(1)]
    if len(large) == 0:
        raise ValueError(f"no object has an area and a side of {_LEAST_SIDE:g} or more; sizes must be in pixels")
    return large


def _check_search(max_ratio: float, rounds: int, seed: int) -> None:
    check_number("max_ratio", max_ratio, above=1)
    check_count("rounds", rounds, low=0)
    check_count("seed", seed, low=0)
