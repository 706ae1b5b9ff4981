"""The R-CNN and SSD presets beside the peers' own models and configs."""

import math
from functools import cache

import pytest
import torch
from torch import Tensor
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import box_iou

import detassign as da
from tests.support.mmdetection import mmdet_build, mmdet_config
from tests.support.running import assert_same_matches
from tests.support.scenes import KINDS, random_scene

SIZES = [(300, 300), (800, 1344), (100, 141)]
STRIDES = {"rpn": (4, 8, 16, 32, 64), "ssd": (8, 16, 32, 64, 100, 300)}


@cache
def torchvision_model(kind: str):
    with torch.device("meta"):
        build = detection.ssd300_vgg16 if kind == "ssd" else detection.fasterrcnn_resnet50_fpn
        return build(weights=None, weights_backbone=None)


@cache
def mmdet_model(kind: str):
    return mmdet_config("_base_/models/" + ("ssd300.py" if kind == "ssd" else "faster-rcnn_r50_fpn.py"))


def peer_anchors(name: str, size: tuple[int, int]) -> Tensor:
    kind = name.removesuffix("_torchvision")
    cells = [tuple(math.ceil(side / stride) for side in size) for stride in STRIDES[kind]]
    if name == kind:
        head = mmdet_model(kind).bbox_head if kind == "ssd" else mmdet_model(kind).rpn_head
        return torch.cat(mmdet_build(head.anchor_generator).grid_priors(cells, device="cpu"))
    if kind == "ssd":
        generator = torchvision_model(kind).anchor_generator
    else:  # The model's own has no data.
        generator = detection.faster_rcnn._default_anchorgen()
    return generator(ImageList(torch.empty(1, 1, *size), [size]), [torch.empty(1, 1, *own) for own in cells])[0]


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("name", ["rpn", "rpn_torchvision"])
def test_rpn_grids_are_the_peers(name, size):
    torch.testing.assert_close(da.default_grid(name, size).boxes(), peer_anchors(name, size), rtol=0, atol=0)


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("name", ["ssd", "ssd_torchvision"])
def test_ssd_grids_are_the_peers_but_for_rounding(name, size):
    """The peers round twice or more on the way to a corner."""
    last_place = max(size) * torch.finfo(torch.float32).eps
    torch.testing.assert_close(
        da.default_grid(name, size).boxes(), peer_anchors(name, size), rtol=0, atol=2 * last_place
    )


def peer_matches(name: str, anchors: Tensor, boxes: Tensor) -> Tensor:
    kind = name.removesuffix("_torchvision")
    if name == kind:
        from mmengine.structures import InstanceData

        config = mmdet_model("ssd" if kind == "ssd" else "rpn").train_cfg
        assigner = mmdet_build({"rpn": config.get("rpn"), "roi": config.get("rcnn"), "ssd": config}[kind].assigner)
        objects = InstanceData(bboxes=boxes, labels=torch.zeros(len(boxes), dtype=torch.long))
        return assigner.assign(InstanceData(priors=anchors), objects).gt_inds - 1
    model = torchvision_model("ssd" if kind == "ssd" else "rpn")
    owner = model if kind == "ssd" else model.rpn if kind == "rpn" else model.roi_heads
    return owner.proposal_matcher(box_iou(boxes, anchors))


@pytest.mark.parametrize("name", [f"{kind}{peer}" for kind in ("rpn", "roi", "ssd") for peer in ("", "_torchvision")])
def test_matches_are_the_peers(name):
    size, source = (300, 300), name.replace("roi", "rpn")
    grid, anchors = da.default_grid(source, size), peer_anchors(source, size)
    scene = random_scene(grid, size, [(kind, 15) for kind in KINDS], seed=0)
    # Rounding splits SSD's ties, so only the peer's own corners give the same one of the tied boxes.
    matched = da.get(name)(grid if name.startswith("rpn") else da.Priors(anchors), scene.objects()).matched
    for image in range(scene.batch_size):
        index = (scene.image == image).nonzero()[:, 0]
        own = peer_matches(name, anchors, scene.boxes[index])
        assert_same_matches(matched[image][None], torch.where(own >= 0, index[own.clamp(min=0)], own)[None])


def test_samplers_have_the_settings_of_the_peers():
    model, config = torchvision_model("rpn"), mmdet_model("rpn").train_cfg
    for name, head, stage in [("rpn", model.rpn, config.rpn), ("roi", model.roi_heads, config.rcnn)]:
        rule, sampler = da.get(f"{name}_torchvision"), head.fg_bg_sampler
        assert (rule.size, rule.positive_fraction) == (sampler.batch_size_per_image, sampler.positive_fraction)
        assert (da.get(name).size, da.get(name).positive_fraction) == (stage.sampler.num, stage.sampler.pos_fraction)
