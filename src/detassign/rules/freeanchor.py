"""FreeAnchor: a bag of anchors for each object, within which the loss chooses."""

from dataclasses import dataclass

import torch
from torch import Tensor

from detassign.formulas.boxes import iou
from detassign.formulas.expression import Value
from detassign.formulas.ops import minimum
from detassign.rules.base import Rule
from detassign.steps.bags import export_bags, list_bags
from detassign.steps.finish import finish
from detassign.steps.pairs import Pairs
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.steps.search import anchors_reaching, first_priors, nearest_cell, predictions_reaching
from detassign.structures.batch import Batch
from detassign.structures.entries import ClassEntries
from detassign.structures.predictions import Predictions
from detassign.structures.shared_priors import PairAssignment

_NEAR_THE_BEST = 0.6  # A share of the best IoU. It changes the speed, and not the result.


class AnchorBags(PairAssignment):
    """Row `n` of `pair_prior` is object `n`'s bag. `matched` shows each bagged anchor's object of highest IoU."""

    def __init__(self, rule: "FreeAnchor", batch: Batch, outputs: dict[str, Tensor]) -> None:
        super().__init__(outputs["matched"], batch.objects, None, outputs["prior"], outputs["count"])
        self._rule, self._priors = rule, batch.priors

    def object_probability(self, predictions: Predictions) -> ClassEntries:
        """How surely each prior, bagged or not, has found an object of each class; 0 for entries not listed.

        The loss does not teach those entries as background. This waits for a GPU.
        """
        listed = list_bags(self._rule, Batch(self._priors, self.objects, predictions), "found", ordered=False)
        image, label = (field[listed.object].long() for field in (self.objects.image, self.objects.labels))
        if not predictions.classes:
            raise ValueError("object_probability needs Predictions with logits or scores, for the number of classes")
        shape = (self.matched.shape[0], self.matched.shape[1], predictions.classes)
        return ClassEntries(image, listed.prior, label, listed.value).merged(shape, keep="largest")


@dataclass(frozen=True)
class FreeAnchor(Rule):
    """An object's bag is its anchors of highest IoU. The loss asks that at least one of them find it.

    Zhang et al., FreeAnchor, 2019. Bags may overlap, span levels and do not depend on predictions. The first anchor
    wins a tie. The result is an `AnchorBags`.

    Attributes:
        bag_size: Anchors in a bag.
        iou_threshold: A prior starts to count as having found an object above this IoU of its predicted box.
    """

    bag_size: int = 50
    iou_threshold: float = 0.6

    def __post_init__(self) -> None:
        self._check_count("bag_size")
        self._check_number("iou_threshold", high=1)

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> AnchorBags:
        return AnchorBags(self, batch, run(self, batch))

    @property
    def reads_predictions(self) -> bool:
        return False

    def recipe(self, scene: Scene) -> None:
        overlap = iou(scene.pair.object, scene.pair.anchor)
        bag = _in_falling_tiers(scene, overlap, self.bag_size).top(self.bag_size, by=overlap)
        bag.listed(self.bag_size).export()
        finish(bag.best_object(by=bag.value))

    def found(self, scene: Scene) -> None:
        overlap, least = iou(scene.pair.object, scene.pair.predicted), self.iou_threshold
        close = predictions_reaching(scene, least).where(overlap > least)
        export_bags(close, minimum((overlap - least) / (close.max(overlap) - least), 1))


def _in_falling_tiers(scene: Scene, overlap: Value, bag_size: int) -> Pairs:
    """All that can be in a bag. Most bags fill with those not far behind the best, and then need no others."""
    pair = scene.pair
    ranked = anchors_reaching(scene, pair.object).where(overlap > 0)
    if pair.layout.regular:
        good = _NEAR_THE_BEST * nearest_cell(scene).max(overlap)
        likely = anchors_reaching(scene, pair.object, good).where((overlap >= good) & (overlap > 0))
        ranked = likely.then(ranked.where(overlap < good))
    return ranked.then(first_priors(scene, bag_size).where(overlap <= 0))
