"""Priors that lie on no regular grid."""

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

from detassign.structures.checks import BOOLEAN, FLOATS, check_tensor, positive_pair, whole_pair
from detassign.structures.layout import MAX_PRIORS, SLAB, Geometry, Layout, cached, send
from detassign.structures.objects import Objects


class Priors:
    """Any boxes as priors: proposals, learned anchors, a framework's own rounded corners. `Grid` is faster.

    Args:
        boxes: `[A, 4]`, or `[B, A, 4]` if they differ by image: x1, y1, x2, y2 in pixels.
        level_sizes: How many priors each level has, in order. By default they are all one level.
        strides: Each level's stride, or pair (y, x) of them, for rules that measure in strides.
        valid: `[A]` or `[B, A]`. Priors that are not valid, or not finite, take no part and end as ignored.
        image_size: The image's (height, width), which tells objects that are wholly outside it.
    """

    def __init__(
        self,
        boxes: Tensor,
        level_sizes: Sequence[int] | None = None,
        strides: Sequence[float | Sequence[float]] | None = None,
        valid: Tensor | None = None,
        image_size: Sequence[int] | None = None,
    ) -> None:
        self.corners, self.valid = boxes, valid
        self.count = boxes.shape[-2] if getattr(boxes, "ndim", 0) > 1 else 0
        self._check()
        if self.count > MAX_PRIORS:
            raise ValueError(f"there are {self.count} priors; the limit is {MAX_PRIORS}")
        try:
            self.counts = (self.count,) if level_sizes is None else tuple(int(count) for count in level_sizes)
        except TypeError:
            raise ValueError(f"level_sizes is {level_sizes!r}; expected the number of priors on each level") from None
        if sum(self.counts) != self.count or min(self.counts) < 0:
            raise ValueError(f"level_sizes is {list(self.counts)}; expected counts that add up to {self.count} priors")
        if strides is not None and len(strides) != len(self.counts):
            raise ValueError(f"strides has {len(strides)} levels; expected {len(self.counts)}, as level_sizes")
        self.size = None if image_size is None else whole_pair("image_size", image_size)
        self.layout = Layout(
            regular=False,
            strides=None if strides is None else tuple(positive_pair("a stride", stride) for stride in strides),
            shapes_per_cell=(1,) * len(self.counts),
            has_boxes=True,
            has_size=self.size is not None,
        )

    def _check(self) -> None:
        images = ("B",) if getattr(self.corners, "ndim", 2) > 2 else ()
        check_tensor("the priors' boxes", self.corners, (*images, self.count or "A", 4), FLOATS)
        if self.valid is not None:
            images = ("B",) if getattr(self.valid, "ndim", 1) > 1 else ()
            check_tensor("the priors' valid", self.valid, (*images, self.count), BOOLEAN, self.corners)

    @classmethod
    def queries(cls, count: int, objects: Objects, image_size: Sequence[int]) -> "Priors":
        """A transformer's `count` queries, for the batch of `objects` at a padded (height, width).

        A query may learn any object, so its box is its whole image: before padding, if `objects` has `image_sizes`.
        """
        if not isinstance(count, Integral) or count < 0:
            raise ValueError(f"count is {count!r}; expected a whole number of queries")
        sizes = objects.image_sizes
        if sizes is None:
            sizes = send([whole_pair("image_size", image_size)], torch.float32, objects.boxes.device)
        boxes = torch.nn.functional.pad(sizes.float().flip(1), (2, 0))
        return cls(boxes[:, None].expand(objects.batch_size, count, 4), image_size=image_size)

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:
        return f"Priors(boxes={list(self.corners.shape)}, level_sizes={self.counts}, strides={self.layout.strides})"

    def boxes(self, device: torch.device | str | None = None) -> Tensor:
        """`[A, 4]` or `[B, A, 4]`, as given."""
        return self.corners.to(device=device)

    def at(self, image: Tensor | None, prior: Tensor) -> Geometry:
        """The geometry of the priors with these indices. Strides that were not given are 0."""
        tables, corners = self._level_tables(prior.device), self.corners.detach()
        low, high = (corners[prior] if corners.ndim == 2 else corners[image, prior]).float().chunk(2, -1)
        level = tables["cells"][SLAB][prior].long()
        return Geometry((low + high) / 2, high - low, tables["slab_sizes"][level], level)

    def _level_tables(self, device: torch.device) -> dict[str, Tensor]:
        if torch.compiler.is_compiling():
            return _build_tables(self.counts, self.layout.strides, device)
        return cached(_build_tables, self.counts, self.layout.strides, device=device).ready()

    def tables(self, device: torch.device) -> dict[str, Tensor]:
        """The tensors that formulas read."""
        tables = {"prior_boxes": self.corners, **self._level_tables(device)}
        if self.valid is not None:
            tables["prior_valid"] = self.valid
        if self.size is None and self.layout.strides is not None and self.count:
            # The image cannot reach further than a cell past the last prior.
            corners = self.corners.detach()[..., 2:].flatten(0, -2).amax(0)
            tables["prior_extent"] = corners.float() + min(max(stride) for stride in self.layout.strides)
        return tables


def _build_tables(
    counts: tuple[int, ...], strides: tuple[tuple[float, float], ...] | None, device: torch.device
) -> dict[str, Tensor]:
    """The tables of a grid whose levels are each one row of priors."""
    levels = [torch.full((1, count), level, dtype=torch.int16, device=device) for level, count in enumerate(counts)]
    slabs = [(sum(counts[:level]), count, 1, 1, level) for level, count in enumerate(counts)]
    return {
        "cells": torch.cat(levels, 1),
        "slab_sizes": send([(x, y) for y, x in strides or [(0, 0)] * len(counts)], torch.float32, device),
        "slabs": send(slabs, torch.int32, device),
    }
