"""Rotated boxes, beside Ultralytics and by their own symmetries."""

import math

import pytest
import torch
from ultralytics.utils.tal import RotatedTaskAlignedAssigner

import detassign as da
from detassign.formulas.ops import cos, sin
from tests.formulas.evaluating import evaluate
from tests.support.presets import scene_of
from tests.support.running import assert_close, assign, call, every_backend
from tests.support.scenes import CLASSES, centres, seeded, sides


def turned(scene, seed=0, angle=None):
    def rotate(boxes):
        own = 7 * torch.rand(*boxes.shape[:-1], 1, generator=seeded(seed)) - 3.5
        return torch.cat([centres(boxes), sides(boxes), own if angle is None else own * 0 + angle], -1)

    return scene.replace(boxes=rotate(scene.boxes), predicted_boxes=rotate(scene.predicted_boxes))


@pytest.mark.parametrize("seed", range(4))
def test_equals_ultralytics(seed):
    scene = turned(scene_of("yolov8", seed).alone(0), seed)
    peer = RotatedTaskAlignedAssigner(10, CLASSES, 0.5, 6.0, stride=[8, 16, 32])
    labels = scene.labels[None, :, None].float()
    inputs = scene.logits.sigmoid(), scene.predicted_boxes, scene.grid.centers(), labels, scene.boxes[None].clone()
    _, _, targets, positive, owner = peer(*inputs, torch.ones_like(labels))
    result = assign(da.get("yolov8_obb"), scene, "numba")
    assert result.positive.any()
    assert result.matched.equal(torch.where(positive, owner, -1).int())
    torch.testing.assert_close(result.quality, targets.sum(2), rtol=1e-3, atol=1e-6)


def test_upright_boxes_are_rotated_ones_at_angle_zero():
    scene, rule = scene_of("yolov8"), da.get("yolov8_obb")
    assert_close(assign(rule, turned(scene, angle=0), "numba"), assign(rule, scene, "numba"))


@pytest.mark.parametrize(
    ("column", "value", "cause"), [(4, math.nan, "NaN"), (0, math.inf, "NaN"), (3, -1, "negative")]
)
def test_a_wrong_rotated_box_is_named(column, value, cause):
    with pytest.raises(da.LabelError, match=f"image 2, object 3: .*{cause}"):
        call(da.get("yolov8_obb"), turned(scene_of("yolov8")).edit("boxes", (3, column), value), "numba")


def test_a_rotated_box_of_no_area_gets_nothing():
    assert call(da.get("yolov8_obb"), turned(scene_of("yolov8")).edit("boxes", (3, 2), 0), "numba").lost()[3]


@pytest.mark.parametrize("name", ["yolov8", "atss", "yolox"])
def test_upright_rules_refuse_rotated_boxes(name):
    with pytest.raises(ValueError, match="yolov8_obb"):
        call(da.get(name), turned(scene_of(name)), "numba")


@every_backend
def test_sine_and_cosine(backend):
    angles = torch.linspace(-100, 100, 4001)
    for ours, exact in ((sin, torch.sin), (cos, torch.cos)):
        torch.testing.assert_close(evaluate(ours, backend, angles), exact(angles.double()).float(), rtol=0, atol=2e-7)
