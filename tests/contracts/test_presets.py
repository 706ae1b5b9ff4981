"""Presets are values with published parameters."""

import copy
import dataclasses
import pickle

import pytest
import torch

import detassign as da
from tests.support.presets import PRESETS, WARMUP, every_name, every_preset, result_of, rule_of, scene_of
from tests.support.running import assert_identical, assign

ULTRALYTICS = da.TaskAligned(topk=10, alpha=0.5, beta=6.0)
PUBLISHED = {
    "retinanet": da.MaxIoU(0.5, 0.4, low_quality="claim", crowd_iof=0.5),
    "retinanet_torchvision": da.MaxIoU(0.5, 0.4, low_quality="own_best", ignore_padding=False),
    "fast_rcnn": da.Sampled(da.MaxIoU(0.5, 0.5, ignore_below_iou=0.1, low_quality="none"), 64, 0.25),
    "rpn": da.Sampled(da.MaxIoU(0.7, 0.3, low_quality="claim", low_quality_iou=0.3), 256, 0.5),
    "roi": da.Sampled(da.MaxIoU(0.5, 0.5, low_quality="none"), 512, 0.25),
    "ssd": da.MaxIoU(0.5, 0.5, low_quality="claim_first", low_quality_iou=0),
    "fcos": da.FCOS(center_radius=None, range_inclusive=True),
    "fcos_center": da.FCOS(center_radius=1.5, range_inclusive=True),
    "fcos_torchvision": da.FCOS(center_radius=1.5, range_inclusive=False, in_anchor_sizes=True),
    "centernet": da.CenterNet(0.3, "corrected", ceil_size=False, clip_to_map=False),
    "centernet_original": da.CenterNet(0.7, "original", ceil_size=True, clip_to_map=True),
    "fsaf": da.FSAF(0.2, 0.2, 0.01, positive_beats_shadow=False, focal_alpha=0.25, focal_gamma=2),
    "guided_anchoring": da.GuidedAnchoring(
        0.5, 0.4, low_quality_iou=0.4, base_scale=4, scales_per_octave=3, center_ratio=0.2, ignore_ratio=0.5
    ),
    "freeanchor": da.FreeAnchor(bag_size=50, iou_threshold=0.6),
    "ota": da.OTA(center_radius=2.5, iou_topk=20, iou_weight=1.5, sinkhorn_eps=0.1, sinkhorn_iterations=50),
    "tood": da.TOOD(topk=13, alpha=1, beta=6, warmup=da.ATSS(topk=9, quality="one"), warmup_epochs=4),
    "yolov1": da.YOLOv1(min_relative_size=0.005, rescore=True),
    "yolov2": da.BestShape(ignore_iou=0.6, share=False, rescore=True),
    "yolov3": da.BestShape(ignore_iou=0.7, share=True, rescore=False),
    "yolov4": da.BestShape(ignore_iou=0.7, ignore_min_score=0.25, extra_iou=0.213, extra_levels="all"),
    "yolov5": da.ShapeRatio(max_ratio=4, neighbour_reach=0.5, conflict="last"),
    "yolov7": da.YOLOv7(max_ratio=4, neighbour_reach=0.5, iou_topk=10, class_weight=1, iou_weight=3),
    "yolov7_aux": da.YOLOv7(max_ratio=4, neighbour_reach=1, iou_topk=20, class_weight=1, iou_weight=3),
    "atss": da.ATSS(topk=9, crowd_iof=0.5),
    "paa": da.PAA(candidate_iou=0.1, topk=9, box_weight=1.3),
    "yolof": da.UniformMatching(topk=4, positive_iou=0.15, ignore_iou=0.7),
    "rtmdet": da.DynamicSoftLabel(iou_topk=13, iou_weight=3, soft_center_radius=3, class_cost="all", k_from="pool"),
    "nwd": da.NWD(0.7, 0.3, low_quality="claim", low_quality_iou=0.3, constant=12.8),
    "rfla": da.RFLA("kl", topk=3, second_topk=1, shrink=0.9, negative_similarity=0.8, require_inside=False),
    "hungarian": da.Hungarian("focal", class_weight=2, l1_weight=5, giou_weight=2, l1_format="cxcywh"),
    "simota": da.SimOTA(candidates="box_or_center", center_radius=2.5),
    "yolox": da.SimOTA(candidates="center", center_radius=1.5),
    **dict.fromkeys(("yolov8", "yolov9", "yolov10", "yolo11", "yolo26"), ULTRALYTICS),
    "yolov10_one2one": dataclasses.replace(ULTRALYTICS, topk=1),
    "yolo26_one2one": dataclasses.replace(ULTRALYTICS, topk=7, final_topk=1),
}
# A rule with learned parameters is a module, which changes as it trains.
LEARNED = [name for name in da.list_methods() if isinstance(da.get(name), torch.nn.Module)]

every_stateless_name = pytest.mark.parametrize("name", [name for name in da.list_methods() if name not in LEARNED])


@pytest.mark.parametrize("name", PUBLISHED)
def test_preset_has_its_published_parameters(name):
    assert name in da.list_methods()
    assert da.get(name) == PUBLISHED[name]


def test_autoassign_and_yolov6_have_their_published_parameters():
    rule = da.get("autoassign")
    assert (rule.box_weight, rule.confidence_scale, rule.fallback_topk) == (5, 3, 0)
    assert (rule.center_mean.unique().tolist(), rule.center_sigma.unique().tolist()) == ([0], [1])
    rule = da.get("yolov6")
    assert (rule.topk, rule.alpha, rule.beta, rule.overlap, rule.warmup_epochs) == (13, 1, 6, "iou", 4)
    assert (rule.warmup.topk, rule.warmup.anchor_scale, rule.warmup.strict) == (9, 5, True)


@pytest.mark.parametrize("name", [name for name in PRESETS if name.endswith(WARMUP)])
def test_the_epoch_chooses_the_stage(name):
    main = name.removesuffix(WARMUP)
    last = da.get(main).warmup_epochs - 1
    for epoch, stage in [(0, name), (last, name), (last + 1, main), (None, main)]:
        assert_identical(assign(da.get(main), scene_of(name), "numba", epoch=epoch), result_of(stage, "numba"))


def test_names_are_listed_once():
    assert len(set(da.list_methods())) == len(da.list_methods())


def test_an_override_changes_one_parameter_of_a_copy():
    assert da.get("yolov8", topk=13) == dataclasses.replace(ULTRALYTICS, topk=13)
    assert da.get("yolov8", topk=13) != da.get("yolov8")
    assert da.get("yolov8").topk == 10


def test_an_unknown_preset_is_refused_by_name():
    with pytest.raises(ValueError, match="yolov88"):
        da.get("yolov88")
    with pytest.raises(ValueError, match="yolov88"):
        da.default_grid("yolov88", (64, 64))


def test_an_unknown_override_is_refused_by_name():
    with pytest.raises((TypeError, ValueError), match="top_k"):
        da.get("yolov8", top_k=13)


@pytest.mark.parametrize(
    ("rule", "parameter", "value"),
    [
        (da.MaxIoU, "low_quality", "best"),
        (da.MaxIoU, "crowd_over", "object"),
        (da.MaxIoU, "negative_iou", 0.9),
        (da.ATSS, "topk", 0),
        (da.AutoAssign, "num_classes", 0),
        (da.BestShape, "extra_levels", "own"),
        (da.BestShape, "ignore_iou", 1.5),
        (da.CenterNet, "min_overlap", 0),
        (da.FCOS, "size_ranges", [(64, 32)]),
        (da.FSAF, "core_scale", -1),
        (da.FreeAnchor, "bag_size", 0),
        (da.GuidedAnchoring, "aspect_ratios", ()),
        (da.DynamicSoftLabel, "k_from", "box"),
        (da.Hungarian, "class_cost", "softmax"),
        (da.NWD, "low_quality", "own_best"),
        (da.OTA, "sinkhorn_eps", 0),
        (da.PAA, "candidate_iou", 0),
        (da.RFLA, "shrink", 0),
        (da.RankedNWD, "negative_similarity", 2),
        (da.UniformMatching, "topk", 0),
        (da.ShapeRatio, "max_ratio", 0.5),
        (da.TOOD, "warmup_epochs", -1),
        (da.YOLOv1, "min_relative_size", 2),
        (da.YOLOv7, "neighbour_reach", 2),
        (da.SimOTA, "candidates", "box"),
        (da.SimOTA, "iou_topk", 0),
        (da.TaskAligned, "topk", 0),
        (da.TaskAligned, "final_topk", 0),
    ],
)
def test_a_senseless_parameter_is_refused_by_name(rule, parameter, value):
    with pytest.raises(ValueError, match=parameter):
        rule(**{parameter: value})


@every_name
def test_preset_is_an_instance_of_a_public_class(name):
    rule = da.get(name)
    assert getattr(da, type(rule).__name__) is type(rule)


@every_stateless_name
def test_preset_prints_compares_and_pickles_by_its_parameters(name):
    rule = da.get(name)
    for twin in (
        da.get(name),
        copy.deepcopy(rule),
        pickle.loads(pickle.dumps(rule)),
        eval(repr(rule), vars(da).copy()),
    ):
        assert twin == rule
        assert hash(twin) == hash(rule)


@pytest.mark.parametrize("name", LEARNED)
def test_a_learned_preset_is_a_new_module_each_time(name):
    rule = da.get(name)
    assert not set(rule.parameters()) & set(da.get(name).parameters())
    for twin in (copy.deepcopy(rule), pickle.loads(pickle.dumps(rule)), eval(repr(rule), vars(da).copy())):
        assert repr(twin) == repr(rule)
        torch.testing.assert_close(twin.state_dict(), rule.state_dict())


@every_stateless_name
def test_preset_is_immutable(name):
    rule = da.get(name)
    for field in dataclasses.fields(rule):
        with pytest.raises(AttributeError):
            setattr(rule, field.name, None)


@every_preset
def test_a_call_leaves_nothing_on_the_rule(name):
    rule = rule_of(name)
    before = pickle.dumps(rule)
    result = assign(rule, scene_of(name), "numba")
    assert pickle.dumps(rule) == before
    assert_identical(assign(pickle.loads(before), scene_of(name), "numba"), result)


@every_preset
def test_every_rule_takes_a_generator_and_an_epoch(name):
    result = assign(rule_of(name), scene_of(name), "numba", generator=torch.Generator().manual_seed(0), epoch=100)
    assert result.positive.any()


@pytest.mark.parametrize(
    ("name", "count"),
    [
        *[(name, 8400) for name in ("yolov6", "yolov8", "yolox")],
        *[(name, 8525) for name in ("atss", "fcos", "fsaf", "guided_anchoring", "autoassign", "ota", "tood")],
        *[(name, 76725) for name in ("retinanet", "retinanet_torchvision", "freeanchor")],
        *[(name, 25200) for name in ("yolov3", "yolov4", "yolov5", "yolov7")],
        ("centernet", 25600),
        ("yolov1", 98),
        ("yolov2", 2000),
    ],
)
def test_default_grid_has_the_published_number_of_priors(name, count):
    assert len(da.default_grid(name, (640, 640))) == count


@pytest.mark.parametrize(
    ("name", "first"),
    [("yolov8", (4, 4, 4, 4)), ("yolox", (4, 4, 4, 4)), ("atss", (-32, -32, 32, 32))],
)
def test_default_grid_has_the_published_first_prior(name, first):
    assert da.default_grid(name, (640, 640)).boxes()[0].tolist() == list(first)
