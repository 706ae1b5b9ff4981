"""YOLOv6, and the Ultralytics models from YOLOv8 on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from detassign.losses.box_terms import BoxTerm, CIoU, ProbIoU, distribution_focal
from detassign.losses.class_terms import BCE, ClassTerm
from detassign.losses.coders import DistanceBins, Rotated
from detassign.losses.criteria.two_heads import TwoHeads
from detassign.losses.step import Step
from detassign.losses.sums import sigmoid_sums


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

    def _terms(self, step: Step) -> dict[str, Tensor]:
        quality = step.positives.of_priors(step.assignment.quality)
        (total,) = self._averaged(quality.sum())
        share = (step.images if self.times_batch_size else 1) / total.clamp(min=1)
        classes = sigmoid_sums(self.class_term, step.logits, step.assignment, step.positives, quality)
        own = {
            name: (losses * quality).sum() * (share * weight)
            for name, (weight, losses) in self._own_terms(step).items()
        }
        return {"box": own.pop("box"), "class": classes.sum() * (share * self.class_weight), **own}

    def _own_terms(self, step: Step) -> dict[str, tuple[float, Tensor]]:
        """The weight and the `[P]` losses of each term on the positives."""
        box = self.box_weight, step.box_losses(self.box_term)
        return {"box": box, "distance": (self.distance_weight, self._distance_losses(step))}

    def _distance_losses(self, step: Step) -> Tensor:
        sides = self.coder.sides if isinstance(self.coder, Rotated) else self.coder
        outputs, code = step.regression[:, : sides.channels], list(self.coder.code(step.target_box, step.place))[:4]
        if isinstance(sides, DistanceBins):
            return distribution_focal(outputs, torch.stack(code, 1))
        if step.priors.size is None:
            raise ValueError("the distance term is a share of the image: give Priors an image_size")
        height, width = step.priors.size
        predicted = torch.stack(sides.box(outputs.unbind(1), step.place), 1)
        error = (
            predicted - (step.target if sides is self.coder else torch.stack(sides.box(code, step.place), 1))
        ).abs()
        return (error[:, 0::2] / width + error[:, 1::2] / height).sum(1) / 4


@dataclass(eq=False, kw_only=True)
class RotatedTaskAlignedLoss(TaskAlignedLoss):
    """The same for rotated boxes, with a term for the angle that counts most where the object is nearly square."""

    coder: Rotated
    box_term: BoxTerm = ProbIoU()
    angle_weight: float = 1.0

    def _own_terms(self, step: Step) -> dict[str, tuple[float, Tensor]]:
        box = step.target_box
        squareness = (-(box.width / box.height).log().square() / 9).exp()
        error = (2 * (step.regression[:, -1] - box.angle)).sin().square()
        return super()._own_terms(step) | {"angle": (self.angle_weight, squareness * error)}
