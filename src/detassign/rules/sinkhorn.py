"""Sinkhorn's iteration on the candidates of each object, in logarithms. One plan is one round."""

import torch

from detassign.backends.plan import IMAGE, OBJECT, SLOT, Fold, Write
from detassign.formulas import keys
from detassign.formulas.expression import Expr, Value, cast, variable
from detassign.formulas.ops import exp, log, maximum, where
from detassign.steps.matching import Matching
from detassign.steps.pairs import Pairs

# Sums are taken in fixed point, since a GPU adds floats in an order that changes from run to run.
_UNIT = 2.0**32


class Transport:
    """The plan in which each prior's shares add up to 1. It reads three tensors besides the `pairs`.

    - `gain`, `[N, k]`: each pair's cost, less that of the background, over minus the entropy term.
    - `supply`, `[N]`: 0 for an object without pairs.
    - `potential`, `[N]`: each object's, less its background's. It starts at 0.
    """

    def __init__(self, pairs: Pairs) -> None:
        scene, self._pairs = pairs.scene, pairs
        self._potential = scene.pair.given("potential", OBJECT)
        logit = scene.pair.given("gain", OBJECT, SLOT) + self._potential
        leader, sums = pairs.best_object(by=logit), scene.prior_element(torch.int64)
        highest = maximum(leader.value, 0)
        pairs.write(Write.of("add", sums, exp(maximum(logit - highest, -30)) * _UNIT))
        rest = exp(maximum(-highest, -80))
        total = sums * (1 / _UNIT) + rest

        self._to_background, self._log_background = rest / total, -(highest + log(total))
        self._log_share = logit + self._log_background
        self._best = pairs.max(self._log_share)
        self._leads = leader.holds

    def next_potential(self) -> Value:
        """It makes each object's shares add up to its supply, and the background's to the rest."""
        scene, priors = self._pairs.scene, variable("priors")
        # A prior that is nobody's candidate goes wholly to the background.
        taken = self._per_image("add", cast(_UNIT, torch.int64) - cast(self._to_background * _UNIT, torch.int64))
        received = ((cast(priors, torch.int64) << 32) - taken) * (1 / _UNIT)
        supply, supplied = scene.pair.tensors["supply"][OBJECT], self._image_element()
        scene.each_object(Write.of("add", supplied, supply))
        sent = self._pairs.sum(exp(self._log_share - self._best), at_most=1)
        change = log(supply / maximum(priors - supplied, 1)) - self._best + log(maximum(received, 1 / _UNIT) / sent)
        return where(supply > 0, self._potential + change, 0.0)

    def winners(self) -> Matching:
        """Each prior's largest entry, once each row has been scaled to a maximum of 1."""
        largest = keys.value(self._per_image("max", keys.pack(self._log_background)))
        largest = where(self._per_image("add", 1) < variable("priors"), 0.0, largest)
        share = self._log_share - self._best
        return self._pairs.where(self._log_background - largest <= share).best_object(by=share)

    def _per_image(self, fold: Fold, value: Value) -> Expr:
        """Over the priors that are some object's candidate. All pairs write, so that this shares their pass."""
        self._pairs.write(Write.of(fold, total := self._image_element(), where(self._leads, value, 0)))
        return total

    def _image_element(self) -> Expr:
        return self._pairs.scene.scratch(torch.int64, "image")[IMAGE, 0, 0]
