"""What sampling and mining return."""

import torch
from torch import Tensor

from detassign.structures.assignment import Assignment


class SampledAssignment(Assignment):
    """A whole assignment, and the part of it to train on. Only `sampled` and `num_sampled` speak of that part.

    Attributes:
        sampled: `[B, A]` bool: the positives and background priors that were kept. None of them is ignored.
        source: The assignment that they were chosen from, with whatever else its rule returned.
    """

    def __init__(self, source: Assignment, sampled: Tensor) -> None:
        super().__init__(source.matched, source.objects, source._quality)
        self.source: Assignment = source.source if isinstance(source, SampledAssignment) else source
        self.sampled, self.rescue = sampled, source.rescue

    def num_sampled(self) -> Tensor:
        """`[B, 2]` int64: how many positives and background priors each image keeps."""
        return torch.stack([(self.sampled & self.positive).sum(1), (self.sampled & self.background).sum(1)], 1)

    @property
    def quality(self) -> Tensor:
        return self.source.quality

    def pairs(self) -> Tensor:
        return self.source.pairs()

    def positives_per_object(self) -> Tensor:
        return self.source.positives_per_object()

    def _without_positive(self) -> Tensor:
        return self.source._without_positive()
