"""Presets are values with published parameters."""

import copy
import dataclasses
import pickle

import pytest
import torch

import detassign as da
from tests.support.presets import every_name, every_preset, scene_of
from tests.support.running import assert_identical, assign

ULTRALYTICS = da.TaskAligned(topk=10, alpha=0.5, beta=6.0)
PUBLISHED = {
    "retinanet": da.MaxIoU(0.5, 0.4, low_quality="claim", crowd_iof=0.5),
    "retinanet_torchvision": da.MaxIoU(0.5, 0.4, low_quality="own_best", ignore_padding=False),
    "atss": da.ATSS(topk=9, crowd_iof=0.5),
    "simota": da.SimOTA(candidates="box_or_center", center_radius=2.5),
    "yolox": da.SimOTA(candidates="center", center_radius=1.5),
    **dict.fromkeys(("yolov8", "yolov9", "yolov10", "yolo11", "yolo26"), ULTRALYTICS),
    "yolov10_one2one": dataclasses.replace(ULTRALYTICS, topk=1),
    "yolo26_one2one": dataclasses.replace(ULTRALYTICS, topk=7, final_topk=1),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_preset_has_its_published_parameters(name):
    assert name in da.list_methods()
    assert da.get(name) == PUBLISHED[name]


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


@every_name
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


@every_name
def test_preset_is_immutable(name):
    rule = da.get(name)
    for field in dataclasses.fields(rule):
        with pytest.raises(AttributeError):
            setattr(rule, field.name, None)


@every_preset
def test_a_call_leaves_nothing_on_the_rule(name):
    rule = da.get(name)
    before = pickle.dumps(rule)
    result = assign(rule, scene_of(name), "numba")
    assert pickle.dumps(rule) == before
    assert_identical(assign(pickle.loads(before), scene_of(name), "numba"), result)


@every_preset
def test_every_rule_takes_a_generator_and_an_epoch(name):
    result = assign(da.get(name), scene_of(name), "numba", generator=torch.Generator().manual_seed(0), epoch=100)
    assert result.positive.any()


@pytest.mark.parametrize(
    ("name", "count"),
    [("yolov8", 8400), ("yolox", 8400), ("atss", 8525), ("retinanet", 76725), ("retinanet_torchvision", 76725)],
)
def test_default_grid_has_the_published_number_of_priors(name, count):
    assert len(da.default_grid(name, (640, 640))) == count


@pytest.mark.parametrize(
    ("name", "first"),
    [("yolov8", (4, 4, 4, 4)), ("yolox", (4, 4, 4, 4)), ("atss", (-32, -32, 32, 32))],
)
def test_default_grid_has_the_published_first_prior(name, first):
    assert da.default_grid(name, (640, 640)).boxes()[0].tolist() == list(first)
