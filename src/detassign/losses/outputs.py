"""What a criterion takes from a head, and what it gives back."""

from typing import NamedTuple

from torch import Tensor

from detassign.structures.assignment import Assignment


class HeadOutputs(NamedTuple):
    """A head's raw outputs, in any float type and memory layout. They are neither copied nor changed.

    Attributes:
        logits: `[B, A, C]`, with one more column for a softmax head.
        regression: `[B, A, coder.channels]`: the box outputs, before any decoding.
        objectness: `[B, A]`: the logits of an objectness, centerness, IoU or location branch.
    """

    logits: Tensor | None
    regression: Tensor
    objectness: Tensor | None = None


class Channels(NamedTuple):
    """How many of each of `HeadOutputs` a criterion wants for one prior; 0 for those that it does not read."""

    logits: int
    regression: int
    objectness: int


class Losses(NamedTuple):
    """The `total` to differentiate, and the `terms` that add up to it, by name and with their weights applied."""

    total: Tensor
    terms: dict[str, Tensor]
    assignment: Assignment
    second_assignment: Assignment | None = None
