"""What the benchmark needs from a peer."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.inputs import Inputs


class Peer(ABC):
    """A peer, ready to run on one batch. Only the call is timed, so all conversion belongs in the other methods.

    A subclass overrides whichever of `indices`, `pairs` and `maps` its result can give.
    """

    name: ClassVar[str]

    @abstractmethod
    def __init__(self, inputs: Inputs) -> None:
        """Convert the batch to the form in which the peer's host passes it."""

    @abstractmethod
    def __call__(self) -> Any:
        """Assign the whole batch."""

    def shorten(self, seconds: float) -> None:  # noqa: B027
        """Before the timing: leave out images, if that is the only way to keep a call to about `seconds`."""

    def within(self, seconds: float) -> tuple[Any, int | None]:
        """Assign, stopping early if that is possible and takes longer. If it stopped, also how many images it did."""
        return self(), None

    def indices(self, result: Any) -> Tensor | None:
        """A result as `[B,A]` indices of objects within their image, -1 for background and -2 for ignored."""
        return None

    def pairs(self, result: Any) -> Tensor | None:
        """A result as `[P,2]` rows, in any order, of an object of the batch and a prior."""
        return None

    def maps(self, result: Any) -> dict[str, Sequence[Tensor]]:
        """Further targets, `[A,...]` an image, by the names that our assignment has for them."""
        return {}


class ImageByImage(Peer):
    """A peer whose host loops over the images. Its result is a list."""

    def __init__(self, inputs: Inputs) -> None:
        workload = inputs.workload
        self.boxes, self.labels = workload.split(workload.boxes), workload.split(workload.labels)

    @abstractmethod
    def assign(self, image: int) -> Any:
        """Assign one image."""

    def __call__(self) -> list[Any]:
        return [self.assign(image) for image in range(len(self.boxes))]

    def within(self, seconds: float) -> tuple[list[Any], int | None]:
        result, deadline = [], time.perf_counter() + seconds
        for image in range(len(self.boxes)):
            if result and time.perf_counter() > deadline:
                return result, image
            result.append(self.assign(image))
        return result, None


class Padded(Peer):
    """A peer that takes the whole batch, with the objects padded to the most that an image has."""

    def __init__(self, inputs: Inputs) -> None:
        workload = inputs.workload
        labels = workload.labels.float()[:, None]
        objects = (labels, workload.boxes, torch.ones_like(labels))
        self.padded = [pad_sequence(workload.split(values), batch_first=True) for values in objects]
        self.batch_size = self.images = workload.batch_size

    @abstractmethod
    def assign(self, images: slice) -> Any:
        """Assign some of the images, padded as they are in the whole batch."""

    def objects(self, images: slice) -> list[Tensor]:
        """Labels, boxes, and which of them are real."""
        return [values[images] for values in self.padded]

    def __call__(self) -> Any:
        return self.assign(slice(self.images))

    def shorten(self, seconds: float) -> None:
        start = time.perf_counter()
        self.assign(slice(1))  # padding makes every image cost about the same
        self.images = min(self.batch_size, max(1, math.ceil(seconds / (time.perf_counter() - start))))

    def within(self, seconds: float) -> tuple[Any, int | None]:
        return self(), self.images if self.images < self.batch_size else None


def find_rows(rows: Tensor, table: Tensor) -> Tensor:
    """Where each row first occurs in `table`. For peers that return copies of boxes in place of their indices."""
    wanted, known = (
        np.ascontiguousarray(values.float().cpu()).view(f"V{4 * table.shape[1]}")[:, 0] for values in (rows, table)
    )
    order = known.argsort(kind="stable")
    return torch.from_numpy(order[known[order].searchsorted(wanted)]).to(rows.device)
