"""Criteria for detectors with a second head, which has a rule of its own and the same loss."""

from dataclasses import dataclass
from typing import ClassVar

import torch

from detassign.losses.criterion import Criterion
from detassign.losses.outputs import HeadOutputs, Losses
from detassign.rules.base import Rule
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.priors import Priors


@dataclass(eq=False, kw_only=True)
class TwoHeads(Criterion):
    """Given one head, this is that head's loss. Given two, each term is their weighted sum.

    Attributes:
        second_assigner: The second head's rule.
        head_weights: The weights of the two heads.
        final_head_weights: If given, the weights move to these in equal steps, from the first epoch to the last.
        epochs: The length of training, which that needs.
    """

    second_assigner: Rule | None = None
    head_weights: tuple[float, float] = (1.0, 1.0)
    final_head_weights: tuple[float, float] | None = None
    epochs: int | None = None

    _second_follows_first: ClassVar[bool] = False  # Whether its rule goes by the first head's predictions.

    def forward(
        self,
        priors: Grid | Priors,
        objects: Objects,
        outputs: HeadOutputs,
        second: HeadOutputs | None = None,
        *,
        generator: torch.Generator | None = None,
        epoch: float | None = None,
    ) -> Losses:
        if second is None or self.second_assigner is None:
            return super().forward(priors, objects, outputs, second, generator=generator, epoch=epoch)
        lead_weight, other_weight = self._weights(epoch)
        lead = super().forward(priors, objects, outputs, generator=generator, epoch=epoch)
        judged = outputs if self._second_follows_first else second
        other = self._one_head(self.second_assigner, priors, objects, second, judged, generator, epoch)
        terms = {name: lead_weight * value + other_weight * other.terms[name] for name, value in lead.terms.items()}
        return Losses(lead_weight * lead.total + other_weight * other.total, terms, lead.assignment, other.assignment)

    def _weights(self, epoch: float | None) -> list[float]:
        if self.final_head_weights is None:
            return list(self.head_weights)
        if self.epochs is None or epoch is None:
            raise ValueError(
                "the mix of the two heads changes over training: give the criterion epochs=, and each call epoch="
            )
        progress = min(epoch / max(self.epochs - 1, 1), 1)
        return [a + (b - a) * progress for a, b in zip(self.head_weights, self.final_head_weights, strict=True)]
