"""Counts the objects that got no positive, on the device, and reads the counts once an epoch."""

from typing import NamedTuple

import torch
from torch import Tensor

from detassign.structures.assignment import Assignment
from detassign.structures.layout import send

# An object's size is the root of its area, in pixels of the network's input.
_CUTS = (16, 32, 96)
SIZES = ("under 16 px", "16-32 px", "32-96 px", "96 px or more")


class EpochCounts(NamedTuple):
    """One epoch in one process. `objects` and `lost` have a count for each of `SIZES`."""

    epoch: int
    objects: dict[str, int]
    lost: dict[str, int]

    def __str__(self) -> str:
        total, lost = sum(self.objects.values()), sum(self.lost.values())
        sizes = ", ".join(f"{size}: {self.lost[size]:,} of {count:,}" for size, count in self.objects.items() if count)
        return f"detassign: {lost:,} of {total:,} objects ({lost / max(total, 1):.1%}) got no positive; {sizes}"


class LostObjects:
    """Call `add` at each step, which never waits for a GPU, and `end_epoch` after the last.

    Attributes:
        history: What `end_epoch` has returned.
    """

    def __init__(self) -> None:
        self.history: list[EpochCounts] = []
        self._counts: dict[torch.device, tuple[Tensor, Tensor]] = {}  # Each with the cuts, on its device.

    def add(self, assignment: Assignment) -> None:
        objects, device = assignment.objects, assignment.matched.device
        if device not in self._counts:
            with torch.inference_mode(False):  # Later steps write to it, in any mode.
                cuts = send([[cut**2 for cut in _CUTS]], torch.float32, device)[0]
                self._counts[device] = cuts, torch.zeros(2 * len(SIZES), dtype=torch.int64, device=device)
        cuts, counts = self._counts[device]
        kind = torch.bucketize(objects.sizes().prod(1), cuts, right=True).add_(assignment.lost(), alpha=len(SIZES))
        counts.index_add_(0, kind, torch.ones_like(kind) if objects.valid is None else objects.valid.long())

    def end_epoch(self, epoch: int | None = None) -> EpochCounts | None:
        """The counts since the last call, or `None` if there was no step. By default, epochs are numbered in turn."""
        if not self._counts:
            return None
        kept, lost = torch.stack([counts.cpu() for _, counts in self._counts.values()]).sum(0).view(2, -1)
        self._counts = {}
        objects, lost_objects = (dict(zip(SIZES, row.tolist(), strict=True)) for row in (kept + lost, lost))
        self.history.append(EpochCounts(len(self.history) if epoch is None else epoch, objects, lost_objects))
        return self.history[-1]
