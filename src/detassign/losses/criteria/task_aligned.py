"""YOLOv6, and the Ultralytics models from YOLOv8 on."""

from dataclasses import dataclass

from detassign.formulas.expression import Value
from detassign.formulas.ops import exp, log, sin
from detassign.losses.box_terms import BoxTerm, CIoU, ProbIoU, binned_loss
from detassign.losses.class_terms import BCE, ClassTerm
from detassign.losses.coders import Coder, DistanceBins, Rotated
from detassign.losses.criteria.two_heads import TwoHeads
from detassign.losses.head import Head, Terms
from detassign.losses.summands import AtPositives, Classes, Positive, Summand, box_loss
from detassign.losses.tally import tally


@dataclass(eq=False, kw_only=True)
class TaskAlignedLoss(TwoHeads):
    """The rule's quality is a positive's class target and the weight of its box. The sum of them is the normaliser.

    Attributes:
        distance_weight: Of the distribution focal loss if the coder has bins. Otherwise, of the sides' mean error as a
            share of the image (YOLO26).
        times_batch_size: Whether each term is multiplied by the number of images, as in Ultralytics.
    """

    class_term: ClassTerm = BCE()
    box_term: BoxTerm = CIoU()
    class_weight: float = 0.5
    box_weight: float = 7.5
    distance_weight: float = 1.5
    times_batch_size: bool = True

    def _terms(self, head: Head) -> Terms:
        if head.priors.size is None and not isinstance(_sides(self.coder), DistanceBins):
            raise ValueError("the distance term is a share of the image: give Priors an image_size")
        sums = tally(head, self._summands(), ["quality"])
        total = self._averaged(sums.counts[0].sum())[0].clamp(min=1)
        return sums.over(total / head.images if self.times_batch_size else total)

    def _summands(self) -> dict[str, tuple[float, Summand]]:
        return {
            "box": (self.box_weight, AtPositives(box_loss, self.box_term, "quality")),
            "class": (self.class_weight, Classes(self.class_term, "quality")),
            "distance": (self.distance_weight, AtPositives(_distance_loss, None, "quality")),
        }


@dataclass(eq=False, kw_only=True)
class RotatedTaskAlignedLoss(TaskAlignedLoss):
    """The same for rotated boxes, with a term for the angle that counts most where the object is nearly square."""

    coder: Rotated
    box_term: BoxTerm = ProbIoU()
    angle_weight: float = 1.0

    def _summands(self) -> dict[str, tuple[float, Summand]]:
        return super()._summands() | {"angle": (self.angle_weight, AtPositives(_angle_loss, None, "quality"))}


def _sides(coder: Coder) -> Coder:
    return coder.sides if isinstance(coder, Rotated) else coder


def _distance_loss(_: None, positive: Positive) -> Value:
    coder, place, sides = positive.coder, positive.place, _sides(positive.coder)
    outputs, code = positive.outputs[: sides.channels], list(coder.code(positive.target, place))[:4]
    if isinstance(sides, DistanceBins):
        return binned_loss(None, outputs, code)
    assert positive.image_size is not None
    wanted = positive.target if sides is coder else sides.box(code, place)
    corners = zip(sides.box(outputs, place), wanted, [*positive.image_size] * 2, strict=True)
    return sum([abs(got - corner) / extent for got, corner, extent in corners]) / 4


def _angle_loss(_: None, positive: Positive) -> Value:
    box = positive.target
    squareness = exp(-(log(box.width / box.height) ** 2) / 9)
    return squareness * sin(2 * (positive.outputs[-1] - box.angle)) ** 2
