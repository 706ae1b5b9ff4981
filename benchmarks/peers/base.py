"""What the benchmark needs from a peer."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor

from benchmarks.inputs import Inputs


class Peer(ABC):
    """A peer, ready to run on one batch. Only `__call__` is timed, so all conversion belongs in the other two."""

    name: ClassVar[str]

    @abstractmethod
    def __init__(self, inputs: Inputs) -> None:
        """Convert the batch to the form in which the peer's host passes it."""

    @abstractmethod
    def __call__(self) -> Any:
        """Assign the whole batch."""

    @abstractmethod
    def indices(self, result: Any) -> Tensor:
        """A result as `[B,A]` indices of objects within their image, -1 for background and -2 for ignored."""


def to_matched(indices: Tensor, counts: Tensor) -> Tensor:
    """Turn indices within each image into indices into the batch's objects, as in `Assignment.matched`."""
    first = counts.cumsum(0) - counts
    return torch.where(indices >= 0, indices + first[:, None], indices)
