"""YOLOv6, and the Ultralytics models from YOLOv8 on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from detassign.losses.box_terms import BoxTerm, CIoU, distribution_focal
from detassign.losses.class_terms import BCE, ClassTerm
from detassign.losses.coders import DistanceBins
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
        return {
            "box": (step.box_losses(self.box_term) * quality).sum() * (share * self.box_weight),
            "class": classes.sum() * (share * self.class_weight),
            "distance": (self._distance_losses(step) * quality).sum() * (share * self.distance_weight),
        }

    def _distance_losses(self, step: Step) -> Tensor:
        if isinstance(self.coder, DistanceBins):
            return distribution_focal(
                step.regression, torch.stack(list(self.coder.code(step.target_box, step.place)), 1)
            )
        if step.priors.size is None:
            raise ValueError("the distance term is a share of the image: give Priors an image_size")
        height, width = step.priors.size
        error = (torch.stack(self.coder.box(step.regression.unbind(1), step.place), 1) - step.target).abs()
        return (error[:, 0::2] / width + error[:, 1::2] / height).sum(1) / 4
