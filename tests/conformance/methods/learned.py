import math

import torch

import detassign as da
from tests.conformance.loading import Case, check_assignment, check_values, method, stored_scene
from tests.support.scenes import Scene, centres, corners, sides


def check_weights(case: Case, bags: da.WeightedBags) -> None:
    check_assignment(case, bags)
    check_values(case, pair_center_weight=bags.center_weight, pair_pos_weight=bags.positive_weight)
    check_values(case, atol=1e-5, entry_neg_weight=bags.negative_weight.dense(case.arrays["pred_logits"].shape, fill=1))


def autoassign(case: Case) -> da.AutoAssign:
    rule = da.AutoAssign(case.meta["num_classes"], **case.same("box_weight", "confidence_scale", "fallback_topk"))
    rule.load_state_dict({key: case.arrays[key] for key in ("center_mean", "center_sigma")})
    return rule


@method("autoassign", check=check_weights)
def autoassign_on_the_device(case: Case):
    return lambda priors, objects, predictions: autoassign(case).to(objects.boxes.device)(priors, objects, predictions)


def decoded_scene(case: Case) -> Scene:
    anchors, deltas = case.arrays["priors"], case.arrays["pred_deltas"] * torch.tensor(case.params["delta_stds"])
    size = sides(anchors) * deltas[..., 2:].clamp(-math.log(62.5), math.log(62.5)).exp()
    return stored_scene(case).replace(
        predicted_boxes=corners(centres(anchors) + deltas[..., :2] * sides(anchors), size)
    )


def check_bags(case: Case, result: tuple[da.AnchorBags, da.ClassEntries]) -> None:
    check_assignment(case, result[0])
    check_values(case, atol=1e-5, object_probability=result[1].dense(case.arrays["pred_logits"].shape))


def freeanchor(case: Case) -> da.FreeAnchor:
    return da.FreeAnchor(**case.same("bag_size", "iou_threshold"))


@method("freeanchor", scene=decoded_scene, check=check_bags)
def bags_and_probability(case: Case):
    def run(priors, objects, predictions):
        bags = freeanchor(case)(priors, objects, predictions)
        return bags, bags.object_probability(predictions)

    return run


def check_guidance(case: Case, result: da.GuidanceAssignment) -> None:
    check_assignment(case, result)
    check_values(case, location_target=result.location_target, location_weight=result.location_weight)


@method("guided_anchoring", check=check_guidance, needs_grid=True)
def guided_anchoring(case: Case) -> da.GuidedAnchoring:
    return da.GuidedAnchoring(
        **case.same("base_scale", "scales_per_octave", "aspect_ratios", "center_ratio", "ignore_ratio", "shape_std"),
        **case.options(positive_iou="pos_iou", negative_iou="neg_iou", low_quality_iou="min_pos_iou"),
    )
