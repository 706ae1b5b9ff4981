import torch
from torch import Tensor

import detassign as da
from tests.conformance.loading import Case, check_assignment, method
from tests.conformance.methods.max_iou import max_iou


def check_sampling(case: Case, assignment: da.Assignment) -> None:
    check_assignment(case, assignment)
    expected = case.arrays
    if "num_sampled" in expected:
        assert assignment.num_sampled().tolist() == expected["num_sampled"].tolist()
        assert assignment.sampled.sum(1).tolist() == expected["num_sampled"].sum(1).tolist()
    if "selected" in expected:
        assert assignment.sampled.nonzero().tolist() == expected["selected"].nonzero().tolist()


def cross_entropy(case: Case, assignment: da.Assignment) -> Tensor:
    column = case.params["background_column"]
    targets = assignment.labels() + 1 if column == 0 else assignment.labels(fill=column)
    return torch.nn.functional.cross_entropy(
        case.arrays["pred_logits"].to(targets.device).mT, targets, reduction="none"
    )


@method("fast_rcnn", "rpn", "roi", "ssd", check=check_sampling)
def two_stage(case: Case):
    matcher, params = max_iou(case), case.params
    quotas = case.options(
        size="sample_size", positive_fraction="positive_fraction", max_negatives_per_positive="max_neg_per_pos"
    )
    if "ohem" not in params and "hard_negative_ratio" not in params:
        return da.Sampled(matcher, **quotas) if quotas else matcher

    def match_and_mine(priors, objects, predictions) -> da.SampledAssignment:
        assignment = matcher(priors, objects, predictions)
        if params.get("ohem") == "joint":
            loss = case.arrays["roi_loss"].to(assignment.matched.device)
            return da.ohem_joint(assignment, loss, priors, params["ohem_batch_size"], params["ohem_nms_iou"])
        if params.get("ohem") == "split":
            return da.ohem_split(assignment, cross_entropy(case, assignment), **quotas)
        return da.mine_hard_negatives(assignment, cross_entropy(case, assignment), params["hard_negative_ratio"])

    return match_and_mine
