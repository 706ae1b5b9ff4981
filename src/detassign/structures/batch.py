"""The inputs of one call, laid out as a plan takes them."""

from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from detassign.structures.checks import check_tensor
from detassign.structures.grid import Grid
from detassign.structures.layout import Layout
from detassign.structures.objects import Objects
from detassign.structures.predictions import Predictions
from detassign.structures.priors import Priors

PREDICTED = ("logits", "scores", "predicted_boxes", "objectness")
_NO_PREDICTIONS = Predictions()


class Signature(NamedTuple):
    """All that a plan depends on besides its rule. It holds no size, so one plan serves a whole training run."""

    layout: Layout
    tensors: tuple[tuple[str, torch.dtype, int], ...]  # name, dtype and number of dimensions
    background_first: bool | None  # None for a head without a background column
    rotated: tuple[bool, bool] = (False, False)  # The objects, and the predicted boxes.
    amendment: Hashable = None  # A step that follows the rule within its plan.
    admits: bool = True  # Whether the plan checks and stores the objects. If not, it may read them only as given.


def described(tensors: dict[str, Tensor]) -> tuple[tuple[str, torch.dtype, int], ...]:
    return tuple([(name, tensor.dtype, tensor.ndim) for name, tensor in tensors.items()])


class Batch:
    """Priors, objects and predictions, with their tensors by name."""

    def __init__(
        self, priors: Grid | Priors, objects: Objects, predictions: Predictions | None = None, check: bool = True
    ) -> None:
        predictions = _NO_PREDICTIONS if predictions is None else predictions
        if not (
            isinstance(priors, Grid | Priors) and isinstance(objects, Objects) and isinstance(predictions, Predictions)
        ):
            given = ", ".join(type(value).__name__ for value in (priors, objects, predictions))
            raise TypeError(f"a rule takes a Grid or Priors, then Objects, then Predictions; got {given}")
        if check:  # A field may have been replaced or resized since, and kernels do not test their bounds.
            objects._check()
            if predictions is not _NO_PREDICTIONS:
                predictions._check()
            if isinstance(priors, Priors):
                priors._check()
        self.priors, self.objects, self.predictions = priors, objects, predictions
        self.amendment: Hashable = None
        self.amended: dict[str, Tensor] = {}  # The outputs of the plan that had it.
        self.checked_by: list[str] = []  # The recipes that have checked the objects.
        self.device = objects.boxes.device
        named = {
            "boxes": objects.boxes,
            "labels": objects.labels,
            "image": objects.image,
            "valid": objects.valid,
            "ignore_boxes": objects.ignore_boxes,
            "ignore_image": objects.ignore_image,
            "image_sizes": objects.image_sizes,
            "logits": predictions.logits,
            "scores": predictions.scores,
            "predicted_boxes": predictions.boxes,
            "objectness": predictions.objectness,
        }
        self.tensors = {name: tensor for name, tensor in named.items() if tensor is not None}
        self.tensors.update(priors.tables(self.device))
        regions = 0 if objects.ignore_boxes is None else objects.ignore_boxes.shape[0]
        height, width = priors.size or (0, 0)
        self.sizes: tuple[int, ...] = (
            objects.batch_size,
            objects.boxes.shape[0],
            regions,
            priors.count,
            predictions.channels,
            height,
            width,
            0,
        )

    def extended(self, listed: int = 0, **tensors: Tensor) -> "Batch":
        """The same batch with further tensors for a recipe to read, and the length of its list of pairs."""
        batch = Batch(self.priors, self.objects, self.predictions, check=False)
        batch.tensors = {**self.tensors, **tensors}
        batch.amendment, batch.amended, batch.checked_by = self.amendment, self.amended, self.checked_by
        batch.sizes = (*self.sizes[:-1], listed)
        return batch

    def signature(self, admits: bool = True) -> Signature:
        column, predicted = self.predictions.background_column, self.predictions.boxes
        rotated = self.objects.rotated, predicted is not None and predicted.shape[2] == 5
        tensors = described(self.tensors)
        background_first = None if column is None else column == 0
        return Signature(self.priors.layout, tensors, background_first, rotated, self.amendment, admits)

    def checked(self, name: str) -> Tensor:
        """A tensor that a rule reads, once it is known to fit the priors and objects. Unread ones need not."""
        tensor, images = self.tensors[name], self.objects.batch_size
        if name in PREDICTED:
            shape = (images, self.priors.count, *tensor.shape[2:])
        elif name in ("prior_boxes", "prior_valid"):
            shape = (images, *tensor.shape[1:]) if tensor.ndim == 2 + (name == "prior_boxes") else tensor.shape
        else:
            return tensor
        if tensor.shape != shape or tensor.device != self.device:
            what = f"for {images} images and {self.priors.count} priors, {name.replace('_', ' ')}"
            check_tensor(what, tensor, shape, (tensor.dtype,), self.objects.boxes)
        return tensor
