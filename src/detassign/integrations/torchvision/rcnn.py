"""Faster, Mask and Keypoint R-CNN: both stages' matching is replaced, and the model's samplers and losses stay."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.ops import box_iou

from detassign.integrations.models import UnsupportedError, require_stock
from detassign.integrations.pairing import as_priors, check_pairing, sample_grid, without_sampler
from detassign.integrations.torchvision.detector import Anchors, DetectorPatch, Targets, matcher_rule, read_objects
from detassign.rules.base import Rule
from detassign.rules.max_iou import MaxIoU
from detassign.structures.layout import send
from detassign.structures.priors import Priors


class RCNNPatch(DetectorPatch):
    """Only the first stage's lost objects are counted: in the second, each object's own box is a proposal."""

    def __init__(self, model: Any, rule: Rule | None, roi_rule: Rule | None) -> None:
        rpn, self.roi_heads = model.rpn, model.roi_heads
        require_stock(rpn, RegionProposalNetwork, "assign_targets_to_anchors")
        require_stock(self.roi_heads, RoIHeads, "assign_targets_to_proposals", "select_training_samples")
        super().__init__(model, rpn.anchor_generator)
        grid = sample_grid(len(self.generator.num_anchors_per_location()), anchors=True)
        if rule is not None:
            priors = grid if type(self.generator) is AnchorGenerator else as_priors(grid)
            check_pairing(rule, "an R-CNN's first stage", priors, predicts=False)
        elif rpn.box_similarity is not box_iou:
            raise UnsupportedError("the RPN has its own box_similarity, which the patch would bypass")
        if roi_rule is not None:
            check_pairing(roi_rule, "an R-CNN's second stage", Priors(grid.boxes()), predicts=False)
        self.rule = without_sampler(rule or matcher_rule(rpn.proposal_matcher))
        self.roi_rule = without_sampler(roi_rule or matcher_rule(self.roi_heads.proposal_matcher))
        self._targets: Targets | None = None
        self.replace(rpn, "assign_targets_to_anchors", self.assign_targets_to_anchors)
        self.replace(self.roi_heads, "select_training_samples", self.select_training_samples)
        self.replace(self.roi_heads, "assign_targets_to_proposals", self.assign_targets_to_proposals)

    def assign_targets_to_anchors(self, anchors: list[Tensor], targets: Targets) -> tuple[list[Tensor], list[Tensor]]:
        if not isinstance(anchors, Anchors) and not isinstance(self.rule, MaxIoU):
            raise ValueError("the rule needs the anchors' levels: pass the list that rpn.anchor_generator returned")
        priors = anchors.priors if isinstance(anchors, Anchors) else Priors(torch.stack(anchors))
        one_class = [target["boxes"].new_zeros(len(target["boxes"]), dtype=torch.int64) for target in targets]
        assignment = self.rule(priors, read_objects(targets, one_class), epoch=self.epoch_for(self.rule))
        self.count(assignment)
        labels = (assignment.matched + 1).clamp_(max=1).float()  # 1 for a positive, 0 for background, -1 if ignored.
        return list(labels), list(assignment.boxes())

    def select_training_samples(self, proposals: list[Tensor], targets: Targets | None) -> Any:
        # It passes only boxes and labels on, and the ignore regions are needed too.
        self._targets = targets
        try:
            return RoIHeads.select_training_samples(self.roi_heads, proposals, targets)
        finally:
            self._targets = None

    def assign_targets_to_proposals(
        self, proposals: list[Tensor], gt_boxes: list[Tensor], gt_labels: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        targets = self._targets or [{}] * len(gt_boxes)
        targets = [target | {"boxes": boxes} for target, boxes in zip(targets, gt_boxes, strict=True)]
        priors = Priors(pad_sequence(proposals, batch_first=True, padding_value=torch.nan))
        assignment = self.roi_rule(priors, read_objects(targets, gt_labels), epoch=self.epoch_for(self.roi_rule))

        counts = send([[len(boxes)] for boxes in gt_boxes], torch.int64, assignment.matched.device)
        indices = (assignment.matched - (counts.cumsum(0) - counts)).clamp_(min=0)
        labels = assignment.labels(fill=0).masked_fill_(assignment.ignored, -1)
        return (
            [row[: len(own)] for row, own in zip(indices, proposals, strict=True)],
            [row[: len(own)] for row, own in zip(labels, proposals, strict=True)],
        )
