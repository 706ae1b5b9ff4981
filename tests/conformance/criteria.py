"""From a case's `meta` to the criterion, and from its arrays to a head's outputs."""

from collections.abc import Callable
from typing import NamedTuple

import torch

import detassign as da
from detassign import losses
from tests.conformance.loading import Case
from tests.conformance.methods import learned, prediction_driven, yolov5
from tests.conformance.methods.max_iou import max_iou

# The names of terms that differ from ours.
TERMS = {"cls": "class", "wh": "size", "pos": "positive", "neg": "negative", "giou": "box"}
CORNERS = losses.Corners()


class Setup(NamedTuple):
    criterion: da.Criterion
    epoch: int | None = None


SETUPS: dict[str, Callable[[Case], Setup | da.Criterion]] = {}


def loss_of(*names: str):
    def register(make):
        SETUPS.update(dict.fromkeys(names, make))
        return make

    return register


def setup(case: Case) -> Setup:
    made = SETUPS[case.meta["method"]](case)
    return made if isinstance(made, Setup) else Setup(made)


def head_outputs(inputs: dict, prefix: str = "pred") -> da.HeadOutputs | None:
    def first(*names):
        return next((inputs[f"{prefix}_{name}"] for name in names if f"{prefix}_{name}" in inputs), None)

    regression = first("raw", "deltas", "shape", "boxes")
    if f"{prefix}_wh" in inputs:
        regression = torch.cat([first("offset"), first("wh")], 2)
    if f"{prefix}_angle" in inputs and regression is not None:
        regression = torch.cat([regression, first("angle")[..., None]], 2)
    if regression is None:
        return None
    return da.HeadOutputs(first("logits", "cell_scores"), regression, first("objectness", "location"))


def focal(case: Case) -> losses.Focal:
    return losses.Focal(**case.options(alpha="focal_alpha", gamma="focal_gamma"))


def box_term(case: Case) -> losses.BoxTerm:
    name = case.params["box_loss"]
    if name == "smooth_l1":
        return losses.SmoothL1(case.params["smooth_l1_beta"])
    return {"l1": losses.L1, "giou": losses.GIoU, "siou": losses.SIoU, "log_iou": losses.LogIoU}[name]()


def anchor_options(case: Case) -> dict:
    coder = losses.Deltas(case.params["delta_weights"]) if "delta_weights" in case.params else CORNERS
    return {"coder": coder, "box_term": box_term(case), **case.same("box_weight", "normaliser", "box_weighting")}


@loss_of("retinanet", "atss", "fcos", "max_iou")
def focal_detector(case: Case):
    name = "retinanet" if case.meta["method"] == "max_iou" else case.meta["method"]
    floor = case.options(box_floor="box_normaliser_floor")
    return da.criterion(name, case.rule(), class_term=focal(case), **anchor_options(case), **floor)


@loss_of("fast_rcnn", "rpn", "roi", "ssd")
def sampled(case: Case):
    column = case.params.get("background_column")
    return da.criterion(
        case.meta["method"],
        max_iou(case),
        background=None if case.params["cls_loss"] == "bce" else "first" if column == 0 else "last",
        **anchor_options(case),
        **case.options(negatives_per_positive="hard_negative_ratio"),
    )


@loss_of("centernet")
def centernet(case: Case):
    options = case.options(gamma="focal_gamma", beta="penalty_beta", log_eps="log_eps")
    term = losses.PenaltyReducedFocal(probability_limit=case.params["prob_clamp"] or 0, **options)
    assert (case.params["shared_cell"], case.params["normaliser"]) in (("last", "peaks"), ("all", "pairs"))
    weights = case.options(size_weight="wh_weight", offset_weight="offset_weight")
    return da.criterion("centernet", case.rule(), class_term=term, **weights, **case.same("shared_cell"))


@loss_of("fsaf", "ota", "paa", "uniform")
def decoded_focal_detector(case: Case):
    weights = case.options(box_weight="box_weight", branch_weight="iou_weight")
    name = "yolof" if case.meta["method"] == "uniform" else case.meta["method"]
    return da.criterion(name, case.rule(), coder=CORNERS, class_term=focal(case), **weights)


@loss_of("dynamic_soft_label")
def rtmdet(case: Case):
    term = losses.QualityFocal(case.params["qfl_gamma"])
    return da.criterion("rtmdet", case.rule(), coder=CORNERS, class_term=term, **case.same("box_weight"))


@loss_of("hungarian")
def set_prediction(case: Case):
    weights = case.same("class_weight", "l1_weight", "background_weight") | case.options(box_weight="giou_weight")
    background = "last" if case.params["class_cost"] == "softmax" else None
    return da.criterion(
        "hungarian", case.rule(), coder=CORNERS, class_term=focal(case), background=background, **weights
    )


@loss_of("tood")
def tood(case: Case):
    terms = {"class_term": losses.QualityFocal(**case.options(gamma="qfl_gamma")), "warmup_class_term": focal(case)}
    criterion = da.criterion("tood", prediction_driven.tood(case), coder=CORNERS, **terms, **case.same("box_weight"))
    return Setup(criterion, 3 if case.params.get("warmup") else 4)


@loss_of("autoassign")
def autoassign(case: Case):
    options = case.options(positive_weight="pos_weight", negative_weight="neg_weight", gamma="neg_gamma")
    return da.criterion("autoassign", learned.autoassign(case), coder=CORNERS, **options, **case.same("center_weight"))


@loss_of("freeanchor")
def freeanchor(case: Case):
    return da.criterion(
        "freeanchor",
        learned.freeanchor(case),
        coder=losses.Deltas([1 / std for std in case.params["delta_stds"]]),
        box_term=losses.SmoothL1(case.params["smooth_l1_beta"]),
        **case.same("alpha", "gamma", "box_weight"),
    )


@loss_of("guided_anchoring")
def guided_anchoring(case: Case):
    return da.criterion(
        "guided_anchoring", case.rule(), location_term=focal(case), beta=case.params["bounded_iou_beta"]
    )


@loss_of("yolov1", "yolov2", "yolov3", "yolov4")
def darknet(case: Case):
    params, name = case.params, case.meta["method"]
    options = case.options(box_weight="coord_weight", background_weight="no_object_weight")
    if name == "yolov1":
        options["coder"] = losses.CellOffsets("root" if params["sqrt_size"] else "linear", params["grid_size"])
    if name == "yolov4":
        options["coder"] = losses.AnchorOffsets(params["scale_xy"])
    criterion = da.criterion(name, case.rule(), **options, **case.same("object_weight", "class_weight"))
    return Setup(criterion, 0 if params.get("warmup") else 1)


@loss_of("yolov5", "yolov7")
def anchor_yolo(case: Case):
    params = case.params

    def term(weight: str) -> losses.ClassTerm:
        gamma = params["focal_gamma"]
        return losses.Focal(gamma=gamma, positive_weight=params[weight]) if gamma else losses.BCE(params[weight])

    options = case.same("box_weight", "objectness_weight", "class_weight", "level_weights", "label_smoothing")
    if "aux_weight" in params:
        options |= {
            "second_assigner": yolov5.yolov7(case, "aux_neighbour_reach"),
            "head_weights": (1, params["aux_weight"]),
        }
    rule = case.rule() if case.meta["method"] == "yolov5" else yolov5.yolov7(case)
    terms = {"class_term": term("class_pos_weight"), "objectness_term": term("objectness_pos_weight")}
    return da.criterion(case.meta["method"], rule, **terms, **options)


@loss_of("simota")
def yolox(case: Case):
    return da.criterion("yolox", case.rule(), l1_weight=float(case.params["use_l1"]), **case.same("box_weight"))


@loss_of("tal_ultralytics", "tal_rotated", "yolov6")
def task_aligned(case: Case):
    bins, options = case.params["bins"], case.same("box_weight", "class_weight", "distance_weight")
    options["coder"] = losses.DistanceBins(bins) if bins > 1 else losses.Distances()
    if case.meta["method"] == "tal_rotated":
        options["coder"] = losses.Rotated(options["coder"])
        return da.criterion("yolov8_obb", case.rule(), **options, **case.same("angle_weight"))
    if case.meta["method"] == "tal_ultralytics":
        return da.criterion("yolov8", case.rule(), **options)
    options["distance_weight"] *= bins > 1
    return da.criterion("yolov6", case.rule(), box_term=box_term(case), **options)
