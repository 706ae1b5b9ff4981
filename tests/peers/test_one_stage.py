"""The priors and settings of the one-stage presets beside the peers' own models and configs."""

import math
from functools import cache
from importlib.metadata import distribution

import pytest
import torch
import yaml
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList

import detassign as da
from tests.support.mmdetection import mmdet_build, mmdet_config
from tests.support.running import assert_same_matches, assign
from tests.support.scenes import KINDS, random_scene

SIZES = [(800, 1344), (100, 141)]
CONFIGS = {
    "retinanet": "_base_/models/retinanet_r50_fpn.py",
    "atss": "atss/atss_r50_fpn_1x_coco.py",
    "fcos": "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py",
    "fsaf": "fsaf/fsaf_r50_fpn_1x_coco.py",
    "guided_anchoring": "guided_anchoring/ga-retinanet_r50_fpn_1x_coco.py",
    "freeanchor": "free_anchor/freeanchor_r50_fpn_1x_coco.py",
    "autoassign": "autoassign/autoassign_r50-caffe_fpn_1x_coco.py",
    "tood": "tood/tood_r50_fpn_1x_coco.py",
}


def cells(size: tuple[int, int]) -> list[tuple[int, ...]]:
    return [tuple(math.ceil(side / stride) for side in size) for stride in (8, 16, 32, 64, 128)]


@cache
def mmdet_generator(name: str):
    head = mmdet_config(CONFIGS[name]).bbox_head
    if "strides" in head:  # A head on points makes its own.
        return mmdet_build(head | {"in_channels": 32, "feat_channels": 32}, "MODELS").prior_generator
    return mmdet_build(head.get("square_anchor_generator") or head.anchor_generator)


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("name", CONFIGS)
def test_default_grid_is_that_of_mmdetection(name, size):
    priors = torch.cat(mmdet_generator(name).grid_priors(cells(size), device="cpu"))
    grid = da.default_grid(name, size)
    torch.testing.assert_close(grid.boxes() if priors.shape[1] == 4 else grid.centers(), priors, rtol=0, atol=0)


def test_settings_are_those_of_mmdetection():
    rule, config = da.get("tood"), mmdet_config(CONFIGS["tood"]).train_cfg
    assert (rule.topk, rule.alpha, rule.beta) == (config.assigner.topk, config.alpha, config.beta)
    assert (rule.warmup_epochs, rule.warmup.topk) == (config.initial_epoch, config.initial_assigner.topk)

    rule, config = da.get("fsaf"), mmdet_config(CONFIGS["fsaf"]).train_cfg.assigner
    assert (rule.core_scale, rule.shadow_scale, rule.min_cover) == (
        config.pos_scale,
        config.neg_scale,
        config.min_pos_iof,
    )

    rule, config = da.get("guided_anchoring"), mmdet_config(CONFIGS["guided_anchoring"]).train_cfg
    assert (rule.center_ratio, rule.ignore_ratio) == (config.center_ratio, config.ignore_ratio)
    for ours, theirs in [(rule, config.ga_assigner), (rule.matcher, config.assigner)]:
        thresholds = theirs.pos_iou_thr, theirs.neg_iou_thr, theirs.min_pos_iou
        assert (ours.positive_iou, ours.negative_iou, ours.low_quality_iou) == thresholds


@cache
def torchvision_fcos():
    with torch.device("meta"):
        model = detection.fcos_resnet50_fpn(weights=None, weights_backbone=None)
    generator = model.anchor_generator  # Its anchors have no data.
    model.anchor_generator = type(generator)(generator.sizes, generator.aspect_ratios)
    return model


def torchvision_anchors(size: tuple[int, int]):
    maps = [torch.empty(1, 1, *own) for own in cells(size)]
    return torchvision_fcos().anchor_generator(ImageList(torch.empty(1, 1, *size), [size]), maps)[0]


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_default_grid_is_that_of_torchvision_fcos(size):
    boxes = da.default_grid("fcos_torchvision", size).boxes()
    torch.testing.assert_close(boxes, torchvision_anchors(size), rtol=0, atol=0)


@pytest.mark.parametrize("size", [(256, 384), (200, 282)], ids=str)
def test_matches_are_those_of_torchvision_fcos(size, monkeypatch):
    model, grid = torchvision_fcos(), da.default_grid("fcos_torchvision", size)
    monkeypatch.setattr(model.head, "compute_loss", lambda targets, outputs, anchors, matched: matched)
    scene = random_scene(grid, size, [(kind, 6) for kind in KINDS], seed=0)
    targets = [{"boxes": boxes} for boxes in scene.boxes.split(6)]
    own = torch.stack(model.compute_loss(targets, {}, [torchvision_anchors(size)] * len(targets), list(grid.counts)))
    expected = torch.where(own >= 0, own + 6 * torch.arange(len(own))[:, None], own)
    assert_same_matches(assign(da.get("fcos_torchvision"), scene, "numba").matched, expected)


def shapes_of(name: str) -> list[list[tuple[float, float]]]:
    return [list(level.shapes) for level in da.default_grid(name, (640, 640)).levels]


def test_yolo_anchors_are_those_of_the_peers():
    model = yaml.safe_load(distribution("yolov5").locate_file("yolov5/models/yolov5s.yaml").read_text())
    assert shapes_of("yolov5") == [list(zip(level[::2], level[1::2], strict=True)) for level in model["anchors"]]
    head = mmdet_config("yolo/yolov3_d53_8xb8-ms-608-273e_coco.py").bbox_head
    assert shapes_of("yolov3") == head.anchor_generator.base_sizes[::-1]
