"""Rules that start with another rule, while predictions are too poor to select by."""

from dataclasses import dataclass

import torch

from detassign.rules.base import Rule
from detassign.structures.assignment import Assignment
from detassign.structures.batch import Batch


@dataclass(frozen=True, kw_only=True)
class WarmsUp(Rule):
    """A call with `epoch=` below `warmup_epochs` goes to `warmup`. A call without an epoch is past the warm-up."""

    warmup: Rule | None = None
    warmup_epochs: int = 0

    def __post_init__(self) -> None:
        self._check_count("warmup_epochs", low=0, high=10**9)
        if not isinstance(self.warmup, Rule) and (self.warmup is not None or self.warmup_epochs):
            self._refuse("warmup", "the rule to use for the first warmup_epochs")

    def is_warming_up(self, epoch: float | None) -> bool:
        return epoch is not None and epoch < self.warmup_epochs

    def core(self, epoch: float | None) -> Rule:
        return self.warmup.core(epoch) if self.warmup is not None and self.is_warming_up(epoch) else self

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> Assignment:
        if self.warmup is not None and self.is_warming_up(epoch):
            return self.warmup.assign(batch, generator, epoch)
        return super().assign(batch, generator, epoch)
