"""Generated head outputs, in two states. Rules that prune by prediction can be fast in one and slow in the other.

untrained
    Every logit is near the usual initial bias, a probability of 0.01. Every box is its anchor, or else a square
    about its point of the side that the head starts with, jittered by 5%. Nothing depends on the objects.

trained
    Each prior follows the object that it is closest to. Closeness is 1 at the object's centre on the level whose
    stride is a quarter of its side, and falls to 0 a cell outside the box and, gradually, on other levels. With
    closeness, the class and objectness logits rise from -6 to 2, and the error of each edge falls from 20% of the
    object's side to 4%, plus half a pixel. Other logits are near -8, and priors close to nothing predict about
    their anchor, or else a box of about four strides. All logits have unit normal noise.

In both, a head whose decoding limits a box's centre or size keeps to those limits.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from benchmarks.priors import Priors
from benchmarks.workloads import Workload

STATES = ("untrained", "trained")
TYPICAL_SIDE = 4  # in strides, of the objects that a level learns


@dataclass(frozen=True)
class Head:
    """What differs between the detectors whose outputs are imitated."""

    initial_side: float | None = None  # of an untrained box, in strides; None if boxes start as their anchors
    objectness: bool = False
    most_shift: float | None = None  # of a box's centre from its prior's, in strides
    most_growth: float = math.inf  # of a box's sides over its anchor's; read only with `most_shift`


def generate(workload: Workload, priors: Priors, head: Head, state: str, seed: int = 0) -> dict[str, Tensor]:
    """The keyword arguments of `da.Predictions`, on the CPU and in the workload's dtype."""
    rng = torch.Generator().manual_seed(seed)
    trained = state == "trained"
    shape = (workload.batch_size, len(priors.centers))

    bias, noise = (-8, 1) if trained else (math.log(0.01 / 0.99), 0.1)
    logits = torch.normal(bias, noise, (*shape, workload.classes), generator=rng)
    objectness = torch.normal(bias, noise, shape, generator=rng)
    side, jitter = (TYPICAL_SIDE, 0.3) if trained else (head.initial_side, 0.05)
    sizes = priors.sizes if head.initial_side is None else side * priors.strides
    reach = torch.normal(0, jitter, (2, *shape, 2), generator=rng).exp() * (sizes / 2)
    boxes = torch.cat([priors.centers - reach[0], priors.centers + reach[1]], dim=-1)

    if trained:
        closest, closeness = _closest_objects(workload, priors)
        near = closeness.nonzero(as_tuple=True)
        closest, closeness = closest[near], closeness[near]
        logits[*near, workload.labels[closest]] += 2 + 8 * closeness
        objectness[near] += 2 + 8 * closeness
        boxes[near] = _perturb(workload.boxes[closest], 0.2 - 0.16 * closeness, rng)
    if head.most_shift is not None:
        boxes = _confine(boxes, priors, head.most_shift * priors.strides, head.most_growth * sizes)

    outputs = {"logits": logits, "boxes": boxes} | ({"objectness": objectness} if head.objectness else {})
    return {key: value.to(workload.dtype) for key, value in outputs.items()}


def _perturb(boxes: Tensor, error: Tensor, rng: torch.Generator) -> Tensor:
    """Move each edge by about `error` times the box's side, plus half a pixel, keeping the corners in order."""
    corners = boxes.view(-1, 2, 2)
    deviation = corners.diff(dim=1) * error[:, None, None] + 0.5
    moved = corners + deviation * torch.randn(corners.shape, generator=rng)
    return moved.sort(dim=1).values.view(-1, 4)


def _confine(boxes: Tensor, priors: Priors, most_shift: Tensor, most_size: Tensor) -> Tensor:
    """Squash centres and sizes into their limits. Clamping would make the boxes of one cell equal, and tie them."""
    low, high = boxes.split(2, dim=-1)
    shift = (low + high) / 2 - priors.centers
    center = priors.centers + shift / (1 + (shift / most_shift) ** 4) ** 0.25
    half = (high - low) / (1 + ((high - low) / most_size) ** 4) ** 0.25 / 2
    return torch.cat([center - half, center + half], dim=-1)


def _closest_objects(workload: Workload, priors: Priors) -> tuple[Tensor, Tensor]:
    """Each prior's closest object and its closeness, both `[B,A]`, painted one object's window at a time."""
    boxes, images = workload.boxes.numpy(), workload.image.tolist()
    middles, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    best_stride = (np.sqrt(sizes.prod(axis=1)) / TYPICAL_SIDE).clip(*priors.strides.numpy()[[0, -1], 0])

    all_closest, all_closeness = [], []
    per_level = (values.split(priors.level_counts) for values in (priors.centers, priors.strides))
    for level, centers, strides in zip(priors.levels, *per_level, strict=True):
        centers, stride = centers.numpy().reshape(*level, 2), strides[0].numpy()
        xs, ys = centers[0, :, 0, 0], centers[:, 0, 0, 1]
        fits = np.exp(-(np.log2(best_stride / stride[0]) ** 2) / 4)
        closest = np.zeros((workload.batch_size, *level), np.int64)
        closeness = np.zeros(closest.shape, np.float32)
        for index, (image, middle, reach, fit) in enumerate(
            zip(images, middles, sizes / 2 + stride, fits, strict=True)
        ):
            (left, top), (right, bottom) = middle - reach, middle + reach
            window = slice(*ys.searchsorted((top, bottom))), slice(*xs.searchsorted((left, right)))
            value = fit * (1 - (np.abs(centers[window] - middle) / reach).max(axis=-1))
            held = closeness[image][window]
            closest[image][window][value > held] = index
            np.maximum(held, value, out=held)
        all_closest.append(torch.from_numpy(closest).flatten(1))
        all_closeness.append(torch.from_numpy(closeness).flatten(1))
    return torch.cat(all_closest, dim=1), torch.cat(all_closeness, dim=1)
