"""The result of rules in which one prior can serve several objects."""

import torch
from torch import Tensor

from detassign.structures.assignment import Assignment
from detassign.structures.memory import true_places
from detassign.structures.objects import Objects


class PairAssignment(Assignment):
    """The result is `pairs()`. `matched` shows one of each prior's objects, and the priors that are ignored.

    Attributes:
        pair_object: The pairs' objects, in a tensor whose shape the rule chooses so that it need not wait for a GPU.
        pair_prior: Their priors, in the same shape.
        pair_count: How often each pair counts. Where it is 0 there is no pair.
    """

    def __init__(
        self,
        matched: Tensor,
        objects: Objects,
        quality: Tensor | None,
        pair_prior: Tensor,
        pair_count: Tensor,
        pair_object: Tensor | None = None,
        ordered: bool = True,
    ) -> None:
        """Without `pair_object`, each object has a row. `ordered` says that the pairs are sorted already."""
        super().__init__(matched, objects, quality)
        if pair_object is None:
            pair_object = torch.arange(len(objects), device=matched.device)[:, None].expand_as(pair_prior)
        self.pair_object, self.pair_prior, self.pair_count, self._ordered = pair_object, pair_prior, pair_count, ordered

    def pairs(self) -> Tensor:
        """`[P, 2]` int64: the object and the prior of each pair, sorted. A pair that counts twice is there twice."""
        (present,) = true_places(self.pair_count.flatten())
        pairs = torch.stack([self.pair_object.take(present).long(), self.pair_prior.take(present).long()], 1)
        if self._ordered:
            return pairs
        pairs = pairs.repeat_interleave(self.pair_count.take(present), dim=0)
        return pairs[(pairs[:, 0] * self.matched.shape[1] + pairs[:, 1]).argsort()]

    def positives_per_object(self) -> Tensor:
        counts = torch.zeros(len(self.objects), dtype=torch.int64, device=self.matched.device)
        return counts.index_add_(0, self.pair_object.flatten(), self.pair_count.flatten().long())

    def _without_positive(self) -> Tensor:
        return self.positives_per_object() == 0
