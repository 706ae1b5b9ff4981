"""A few entries of a `[B, A, C]` tensor."""

from __future__ import annotations

from typing import Literal, NamedTuple

import torch
from torch import Tensor


class ClassEntries(NamedTuple):
    """Values for some (image, prior, class) entries, each listed once and in order. All four are `[E]`."""

    image: Tensor
    prior: Tensor
    label: Tensor
    value: Tensor

    def merged(self, shape: tuple[int, int, int], keep: Literal["largest", "last"]) -> ClassEntries:
        """From a list in which entries repeat."""
        flat, order = ((self.image * shape[1] + self.prior) * shape[2] + self.label).sort(stable=True)
        lengths = torch.unique_consecutive(flat, return_counts=True)[1]
        rows = order.index_select(0, lengths.cumsum(0) - 1)
        last = ClassEntries(*(field.index_select(0, rows) for field in self))
        if keep == "last" or not len(flat):
            return last
        return last._replace(value=torch.segment_reduce(self.value[order], "max", lengths=lengths, unsafe=True))

    def dense(self, shape: tuple[int, int, int], fill: float = 0.0) -> Tensor:
        return self.value.new_full(shape, fill).index_put_((self.image, self.prior, self.label), self.value)
