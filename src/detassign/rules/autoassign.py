"""AutoAssign: every prior inside an object is both positive and negative, with weights that the network shapes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from detassign.formulas.boxes import Box, Point, depth, giou, iou
from detassign.formulas.expression import Value
from detassign.formulas.ops import clamp
from detassign.rules.base import Rule
from detassign.steps.bags import Listed, export_bags, is_counting, list_bags
from detassign.steps.finish import finish
from detassign.steps.pair import Pair, finite
from detassign.steps.scene import Scene
from detassign.steps.search import EVERYWHERE, centered_in, touching
from detassign.structures.batch import Batch
from detassign.structures.checks import widened
from detassign.structures.entries import ClassEntries
from detassign.structures.objects import Objects
from detassign.structures.shared_priors import PairAssignment

_TINY = 1e-12


class WeightedBags(PairAssignment):
    """Every pair of a prior and an object that contains it, and the pairs of the fallback.

    `matched` shows a prior's smallest object, and prefers those that contain it.

    The first three attributes are `[P]`, in the order of `pairs()`, and carry gradients.

    Attributes:
        center_weight: The learned Gaussian of the prior's offset from the object's centre.
        confidence: How well the prior predicts the object, from 0 to 1.
        positive_weight: The pair's share of its bag.
        negative_weight: How far entries count as background. Those not listed count fully.
        bag_sizes: `[N]`.
        usable: `[N]` bool: whether the object is valid, and has some area inside the image.
    """

    def __init__(
        self, objects: Objects, bags: Listed, weights: tuple[Tensor, Tensor, Tensor], negative: ClassEntries
    ) -> None:
        super().__init__(bags.outputs["matched"], objects, None, bags.prior, torch.ones_like(bags.prior), bags.object)
        self.center_weight, self.confidence, self.positive_weight = weights
        self.negative_weight, self.bag_sizes, self.usable = negative, bags.counts, bags.outputs["usable"]


def per_bag(values: Tensor, reduce: str, sizes: Tensor) -> Tensor:
    """`[N]` from `[P]`, with a gradient, and in an order that repeats on a GPU."""
    if not len(values):
        return values.sum().expand(len(sizes))
    return torch.segment_reduce(values, reduce, lengths=sizes, unsafe=True)


@dataclass(eq=False)
class AutoAssign(nn.Module, Rule):
    """Weighs each prior inside an object by a learned centre prior and by its own confidence.

    Zhu et al., AutoAssign, 2020. There is no hard match: the result is a `WeightedBags`. Give the module's parameters
    to the optimiser, and move it to the device. Where bags of one class overlap, the last object sets the negative
    weight. Calls wait for a GPU.

    Attributes:
        num_classes: Each class has a `center_mean` and a `center_sigma`, as (x, y) in strides.
        box_weight: How sharply confidence falls with `1 - GIoU`.
        confidence_scale: How sharply the positive weight rises with confidence.
        fallback_topk: An object that contains no prior takes this many, of the highest centre weight.
    """

    num_classes: int = 80
    box_weight: float = 5.0
    confidence_scale: float = 3.0
    fallback_topk: int = 0

    def __post_init__(self) -> None:
        nn.Module.__init__(self)
        self._check_count("num_classes", high=2**24)
        self._check_count("fallback_topk", low=0)
        self._check_number("box_weight", "confidence_scale")
        self.center_mean = nn.Parameter(torch.zeros(self.num_classes, 2))
        self.center_sigma = nn.Parameter(torch.ones(self.num_classes, 2))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The call of every `Rule`."""
        return Rule.__call__(self, *args, **kwargs)

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> WeightedBags:
        objects, predictions = batch.objects, batch.predictions
        if predictions.classes > self.num_classes:
            raise ValueError(f"the head has {predictions.classes} classes: pass that to AutoAssign as num_classes")
        if self.center_mean.device != batch.device:
            raise ValueError(f"AutoAssign is on device {self.center_mean.device}; move it to {batch.device} with .to()")
        gaussian = {"center_mean": self.center_mean.detach(), "center_sigma": self.center_sigma.detach()}
        bags = list_bags(AutoAssignBags(self.fallback_topk), batch.extended(0, **gaussian), "recipe")
        owner, prior = bags.object, bags.prior
        image, label = objects.image[owner].long(), objects.labels[owner].long()
        true = Box(*objects.boxes.detach().float()[owner].unbind(1))

        center, _, stride, _ = batch.priors.at(image, prior)
        mean, sigma = (Point(*widened(values)[label].unbind(1)) for values in (self.center_mean, self.center_sigma))
        center_weight = _log_center_weight(Point(*center.unbind(1)), Point(*stride.unbind(1)), true, mean, sigma).exp()

        assert predictions.boxes is not None
        fit = giou(Box(*widened(predictions.boxes[image, prior]).unbind(1)), true)
        score = predictions.score_at(image, prior, label)
        if predictions.objectness is not None:
            score = score * widened(predictions.objectness[image, prior]).sigmoid()
        confidence, weight = self.weigh(center_weight, score, 1 - fit, owner, bags.counts)

        closeness = 1 / (1 - bags.value).clamp(min=_TINY)
        low, high = (per_bag(closeness, reduce, bags.counts)[owner] for reduce in ("min", "max"))
        negative = ClassEntries(image, prior, label, 1 - (closeness - low + _TINY) / (high - low + _TINY))
        shape = (objects.batch_size, batch.priors.count, predictions.classes)
        return WeightedBags(objects, bags, (center_weight, confidence, weight), negative.merged(shape, keep="last"))

    def weigh(
        self, center_weight: Tensor, score: Tensor, box_loss: Tensor, owner: Tensor, sizes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each pair's confidence, and its share of its bag."""
        confidence = score * (-self.box_weight * box_loss).exp()
        weight = center_weight * (self.confidence_scale * confidence).exp()
        return confidence, weight / per_bag(weight, "sum", sizes).clamp(min=_TINY)[owner]


@dataclass(frozen=True)
class AutoAssignBags:
    """Lists the bags, with each prior's best IoU with any object."""

    fallback_topk: int

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        readable = finite(pair.score, *pair.predicted, pair.objectness if pair.has_objectness else 0)
        bags = centered_in(scene, pair.object).where(readable & (pair.stride.x > 0))
        if self.fallback_topk:
            mean, sigma = (
                Point(*(pair.given(name, pair.label, a) for a in (0, 1))) for name in ("center_mean", "center_sigma")
            )
            outside = centered_in(scene, self._around_peak(pair, mean)).where(depth(pair.center, pair.object) <= 0)
            weight = _log_center_weight(pair.center, pair.stride, pair.object, mean, sigma)
            bags = bags.then(outside.where(bags.count() == 0).where(readable).top(self.fallback_topk, by=weight))
        if is_counting(scene):
            export_bags(bags)
            return
        smallest = bags.best_object(by=-pair.object.area)
        overlapping = touching(scene, pair.predicted).where(smallest.owner >= 0)
        export_bags(bags, overlapping.best_object(by=iou(pair.object, pair.predicted)).value)
        scene.export_objects(usable=scene.usable)
        finish(smallest)

    def _around_peak(self, pair: Pair, mean: Point) -> Box:
        """The weight falls along each axis, so the best k lie within k cells of the map's point nearest the peak."""
        if not pair.layout.regular:
            return EVERYWHERE
        axes = zip(pair.object.center, mean, pair.stride, pair.cells, strict=True)
        peak = Point(*(clamp(center + shift * stride, 0, stride * cells) for center, shift, stride, cells in axes))
        return Box.around(peak, pair.stride.times(self.fallback_topk + 1))


def _log_center_weight(point: Point, stride: Point, box: Box, mean: Point, sigma: Point) -> Value:
    axes = zip(point, box.center, stride, mean, sigma, strict=True)
    return -sum(((at - center) / step - shift) ** 2 / (2 * spread**2) for at, center, step, shift, spread in axes)
