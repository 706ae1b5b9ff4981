"""Live comparison with torchvision's RetinaNet matching."""

import math

import pytest
import torch
from torch import Tensor
from torchvision.models.detection._utils import Matcher
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.retinanet import _default_anchorgen
from torchvision.ops import box_iou

import detassign as da
from tests.support.running import assert_same_matches, assign, fast_backends
from tests.support.scenes import KINDS, Scene, random_scene

NAME = "retinanet_torchvision"


def peer_anchors(size: tuple[int, int]) -> Tensor:
    maps = [torch.empty(1, 1, *(math.ceil(side / stride) for side in size)) for stride in (8, 16, 32, 64, 128)]
    return _default_anchorgen()(ImageList(torch.empty(1, 1, *size), [size]), maps)[0]


def peer(scene: Scene, anchors: Tensor, keep: Tensor, matcher: Matcher) -> Tensor:
    matched = torch.full((scene.batch_size, len(anchors)), da.BACKGROUND)
    for image in scene.image[keep].unique():
        index = (keep & (scene.image == image)).nonzero()[:, 0]
        own = matcher(box_iou(scene.boxes[index], anchors))
        matched[image] = torch.where(own >= 0, index[own.clamp(min=0)], own)
    return matched


@pytest.mark.parametrize("size", [(256, 384), (800, 1344), (192, 160), (100, 141)], ids=str)
def test_default_grid_has_the_anchors_of_the_peer(size):
    torch.testing.assert_close(da.default_grid(NAME, size).boxes(), peer_anchors(size), rtol=0, atol=0)


@fast_backends
@pytest.mark.parametrize("size", [(256, 256), (160, 224)], ids=str)
@pytest.mark.parametrize(
    ("rule", "matcher"),
    [
        (da.get(NAME), Matcher(0.5, 0.4, allow_low_quality_matches=True)),
        (da.get(NAME, positive_iou=0.7, negative_iou=0.3), Matcher(0.7, 0.3, allow_low_quality_matches=True)),
        (da.get(NAME, negative_iou=0.5, low_quality="none"), Matcher(0.5, 0.5)),
    ],
    ids=["retinanet", "rpn", "roi"],
)
def test_equals_the_peer(rule, matcher, size, backend):
    scene = random_scene(da.default_grid(NAME, size), size, [(kind, 15) for kind in KINDS], seed=size[0])
    expected = peer(scene, peer_anchors(size), torch.ones_like(scene.image, dtype=torch.bool), matcher)
    assert_same_matches(assign(rule, scene, backend).matched, expected)


@fast_backends
def test_differs_only_by_the_fault_of_objects_that_touch_no_anchor(backend, record_property):
    """Such an object ties with every anchor at an IoU of 0, and the peer makes its whole image positive."""
    size, matcher = (128, 160), Matcher(0.5, 0.4, allow_low_quality_matches=True)
    scene = random_scene(da.default_grid(NAME, size), size, [("mixed", 6)] * 4, seed=0)
    scene = scene.append([[2000, 2000, 2050, 2050], [30, 30, 30, 80]], image=[1, 3])
    anchors = peer_anchors(size)
    touches = box_iou(scene.boxes, anchors).amax(1) > 0
    matched = assign(da.get(NAME), scene, backend).matched
    assert_same_matches(matched, peer(scene, anchors, touches, matcher))

    differs = matched != peer(scene, anchors, torch.ones_like(touches), matcher)
    record_property("priors changed by the fault", int(differs.sum()))
    assert differs.sum(1).tolist() == [0, (matched[1] < 0).sum(), 0, (matched[3] < 0).sum()]
