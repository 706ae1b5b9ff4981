"""What a rule returns."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from detassign.structures.memory import on_host
from detassign.structures.objects import Objects

BACKGROUND = -1
IGNORED = -2
_SPARE_COUNTS = 4096


class Rescue(NamedTuple):
    """What `EnsurePositives` did.

    Attributes:
        least: The number of positives that it aimed for.
        added: `[N]` int32: how many it gave each object.
        outside: `[N]` bool: whether one of them is centred outside the object. A head that predicts distances from the
            prior cannot express that box, so a criterion teaches it the smallest box that holds both.
    """

    least: int
    added: Tensor
    outside: Tensor


class Assignment:
    """Which prior learns which object. Nothing here has a gradient, and only `pairs` waits for a GPU.

    Attributes:
        matched: `[B, A]` int32: an index into `objects`, or `BACKGROUND`, or `IGNORED`.
        objects: The objects that were assigned.
        rescue: What `EnsurePositives` added, if it was used.
    """

    rescue: Rescue | None = None

    def __init__(self, matched: Tensor, objects: Objects, quality: Tensor | None = None) -> None:
        self.matched, self.objects = matched, objects
        self._quality = quality.detach() if quality is not None and quality.requires_grad else quality

    @property
    def positive(self) -> Tensor:
        """`[B, A]` bool."""
        return self.matched >= 0

    @property
    def background(self) -> Tensor:
        """`[B, A]` bool."""
        return self.matched == BACKGROUND

    @property
    def ignored(self) -> Tensor:
        """`[B, A]` bool."""
        return self.matched == IGNORED

    @property
    def quality(self) -> Tensor:
        """`[B, A]` float32: each positive's soft target, or 1 if the rule has none. It is 0 elsewhere."""
        return self.positive.float() if self._quality is None else self._quality

    def gather(self, values: Tensor, fill: float = 0) -> Tensor:
        """`[B, A, ...]`: for each positive its object's row of the `[N, ...]` `values`, and `fill` elsewhere."""
        if values.shape[:1] != self.objects.labels.shape:
            raise ValueError(
                f"values has shape {list(values.shape)}; expected a row for each of {len(self.objects)} objects"
            )
        rows = torch.cat([values.new_full((1, *values.shape[1:]), fill), values])
        return rows.index_select(0, self._rows()).view(*self.matched.shape, *values.shape[1:])

    def labels(self, fill: int = -1) -> Tensor:
        """`[B, A]` int64: each positive's class, and `fill` elsewhere."""
        return self.gather(self.objects.labels.long(), fill)

    def boxes(self) -> Tensor:
        """`[B, A, 4]` float32: each positive's object, and zeros elsewhere."""
        return self.gather(self.objects.boxes.detach().float())

    def pairs(self) -> Tensor:
        """`[P, 2]` int64: the object and the prior of each positive, sorted. The image is the object's."""
        image, prior = self.positive.nonzero(as_tuple=True)
        owner, order = self.matched[image, prior].sort(stable=True)
        return torch.stack([owner.long(), prior[order]], 1)

    def positives_per_object(self) -> Tensor:
        """`[N]` int64."""
        matched, objects = self.matched.flatten(), len(self.objects)
        if on_host(matched):
            owners = matched.numpy()
            return torch.from_numpy(np.bincount(owners[owners >= 0], minlength=objects))
        # The other priors are counted too, in many places: in one, a GPU's threads would queue for it.
        spare = torch.arange(len(matched), dtype=matched.dtype, device=matched.device) % _SPARE_COUNTS + objects
        counts = torch.zeros(objects + _SPARE_COUNTS, dtype=torch.int64, device=matched.device)
        return counts.index_add_(
            0, torch.where(matched >= 0, matched, spare), counts.new_ones(()).expand(len(matched))
        )[:objects]

    def lost(self) -> Tensor:
        """`[N]` bool: the objects that no prior learns. Padding rows are not objects, so they are not lost."""
        lost = self._without_positive()
        return lost if self.objects.valid is None else lost & self.objects.valid

    def _without_positive(self) -> Tensor:
        if on_host(self.matched):
            return self.positives_per_object() == 0
        # A third of the launches that counting takes. The two negative indices fall on spare places at the end.
        flags = self.matched.new_ones(len(self.objects) + 2, dtype=torch.bool)
        return flags.index_fill_(0, self.matched.flatten().long(), False)[:-2]

    def _rows(self) -> Tensor:
        """Each prior's object counted from 1, with 0 for none, so that no index wraps around."""
        return (self.matched.flatten() + 1).clamp_(min=0)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(matched={list(self.matched.shape)}, objects={len(self.objects)})"
