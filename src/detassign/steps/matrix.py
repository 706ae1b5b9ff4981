"""For a solver that needs every pair of an image. Only for few priors, such as a transformer's queries."""

import math

import torch

from detassign.backends.plan import OBJECT, PRIOR, TRUE, ZERO, Cells, Scan, Write
from detassign.formulas.expression import CLASS_FOLDS, Value, constant, substitute, variable, walk
from detassign.formulas.ops import is_finite, where
from detassign.steps.pair import finite
from detassign.steps.scene import Scene


def export_costs(scene: Scene, cost: Value) -> None:
    """Makes the `[N, A]` output `costs`, of each object with its own image's priors. Infinity means no pair."""
    # A softmax sums over the classes, which need not be done again for each object.
    sums = [expr for expr in walk([cost]) if expr.op in CLASS_FOLDS and "object" not in expr.variables]
    cost = substitute(cost, {expr: scene.per_prior(expr) for expr in sums})
    is_pair = scene.usable & ~scene.removed & finite(cost) & is_finite(cost)
    target = scene.output("costs", torch.float32, ("objects", "priors"), zeroed=False)[OBJECT, PRIOR]
    one = constant(1)
    every_prior = Cells(one, TRUE, ZERO, variable("priors"), one, one, one)
    scene.add(Scan(every_prior, (Write.of("set", target, where(is_pair, cost, math.inf)),)))
