import torch
from torch import Tensor

import detassign as da
from tests.support.oracles.common import Answer, Image, area, ignore_centred, remaining_priors
from tests.support.oracles.max_iou import thresholds
from tests.support.scenes import centres, corners, sides


def best_trial_iou(rule: da.GuidedAnchoring, image: Image) -> Tensor:
    """From centres and sizes in float64, and then rounded, so that IoUs which are equal on paper are equal."""
    size = sides(image.boxes).double()[:, None]
    apart = (centres(image.boxes).double()[:, None] - centres(image.priors)).abs()
    overlaps = []
    for step in range(rule.scales_per_octave):
        for ratio in rule.aspect_ratios:
            stretch = torch.tensor([ratio**-0.5, ratio**0.5], dtype=torch.float64)
            trial = image.layout.stride * stretch * rule.base_scale * 2 ** (step / rule.scales_per_octave)
            shared = ((size + trial) / 2 - apart).clamp(min=0).minimum(size.minimum(trial)).prod(-1)
            overlaps.append(shared / (size.prod(-1) + trial.prod(-1) - shared))
    return torch.stack(overlaps).amax(0).float()


def guided_anchoring(rule: da.GuidedAnchoring, image: Image) -> Answer:
    layout = image.layout
    remaining = remaining_priors(rule, image, corners(centres(image.priors), rule.base_scale * layout.stride))
    matched = ignore_centred(thresholds(rule, image, best_trial_iou(rule, image), remaining), image)

    def region(box, ratio):
        # In the peer's order of operations, whose rounding decides a side that falls halfway between two cells.
        inset = (1 - ratio) / 2
        ends = (((1 - inset) * box + inset * box.roll(2)) / layout.stride.repeat(1, 2)).round()
        return ((ends[:, :2] <= layout.cell) & (layout.cell <= ends[:, 2:])).all(1)

    levels = ((area(image.boxes).double().sqrt() / (rule.base_scale * layout.stride[0, 0])).log2() + 0.5).floor()
    target, weight = torch.zeros(len(matched)), torch.full((len(matched),), -1.0)
    spared = ignore_centred(image.blank(remaining)[0], image) == da.IGNORED
    for box, level in zip(image.boxes, levels.clamp(0, layout.level.max()), strict=True):
        ring, centre = region(box, rule.ignore_ratio), region(box, rule.center_ratio) & (layout.level == level)
        weight[ring & (layout.level == level)] = 0
        weight[centre] = target[centre] = 1
        spared |= ring & ((layout.level - level).abs() == 1)
    per_prior = {"location_target": target, "location_weight": weight.where(weight >= 0, 0.1 * ~spared)}
    return Answer(matched, torch.ones(len(matched)), None, per_prior)
