"""The overrides that give a method as it is often described, and the second step of guided anchoring."""

import math

import pytest
import torch

import detassign as da
from detassign import BACKGROUND, IGNORED
from tests.losses.heads import head_for, mapped
from tests.support.oracles import oracle
from tests.support.presets import random_scene_of
from tests.support.running import Result, assert_close, assign
from tests.support.scenes import Layout, centres, one_image, predicting, random_scene, seeded, sides

SQUARE = [0, 0, 10, 10]


def matches(rule, scene) -> list[int]:
    return assign(rule, scene, "reference").matched[0].tolist()


def test_retinanet_with_a_negative_threshold_of_0_3():
    scene = one_image([[0, 0, 10, height] for height in (10, 4, 3, 2.9)], [SQUARE])
    assert matches(da.get("retinanet"), scene) == [0, IGNORED, BACKGROUND, BACKGROUND]
    assert matches(da.get("retinanet", negative_iou=0.3), scene) == [0, IGNORED, IGNORED, BACKGROUND]


def test_fast_rcnn_with_its_easy_proposals_as_background():
    scene = one_image([[0, 0, 10, 5], [0, 0, 10, 1], [0, 0, 10, 0.9], [20, 20, 30, 30]], [SQUARE])
    assert matches(da.get("fast_rcnn"), scene) == [0, BACKGROUND, IGNORED, IGNORED]
    assert matches(da.get("fast_rcnn", ignore_below_iou=0), scene) == [0, BACKGROUND, BACKGROUND, BACKGROUND]


@pytest.mark.parametrize(
    ("name", "overrides", "ignored"),
    [
        ("yolov2", {}, 2),
        ("yolov3", {}, 1),
        ("yolov3", {"ignore_iou": 0.5}, 3),
        ("yolov2", {"ignore_iou": 0.2}, 4),
        ("yolov3", {"ignore_iou": None}, 0),
    ],
)
def test_darknet_with_another_ignore_threshold(name, overrides, ignored):
    scene = one_image(Layout((32, 192), (32,), [[(10, 10)]]), [SQUARE])
    scene = predicting(scene, [[0, 0, 10, height] for height in (10, 7.5, 6.5, 5.5, 2.5, 1)])
    assert matches(da.get(name, **overrides), scene) == [0, *[IGNORED] * ignored, *[BACKGROUND] * (5 - ignored)]


@pytest.mark.parametrize(("levels", "expected"), [("all", [0, 0, 0, 0]), ("best", [IGNORED, IGNORED, 0, 0])])
def test_yolov4_on_the_best_level_only(levels, expected):
    layout = Layout((16, 16), (16, 32), [[(6, 6), (7, 7)], [(10, 10), (20, 20)]])
    assert matches(da.get("yolov4", extra_levels=levels), predicting(one_image(layout, [SQUARE]), SQUARE)) == expected


class TestGuidedAnchors:
    LAYOUT = Layout((64, 96), (8, 16), [[(32, 32)], [(64, 64)]], offset=0.0)
    RULE = da.get("guided_anchoring")

    def test_they_are_the_squares_times_the_limited_factors(self):
        grid = self.LAYOUT.grid
        shape = torch.zeros(2, len(grid), 2)
        shape[1, 0], shape[1, 1] = torch.tensor([math.log(2), -math.log(4)]), 100
        boxes = self.RULE.guided_anchors(grid, shape.requires_grad_()).boxes()
        assert not boxes.requires_grad
        assert boxes[0].equal(self.LAYOUT.boxes)
        torch.testing.assert_close(sides(boxes[1, :2]), torch.tensor([[64.0, 8], [32e6, 32e6]]), rtol=1e-5, atol=0)
        torch.testing.assert_close(centres(boxes[1, 2:]), grid.centers()[2:])

    def test_the_matcher_takes_those_at_likely_locations(self):
        scene = random_scene(self.LAYOUT, self.LAYOUT.size, [("mixed", 6), ("crowded", 4)], seed=0)
        noise = torch.randn(2, len(scene.grid), 3, generator=seeded(0))
        shape, location = 0.5 * noise[..., :2], 2 * noise[..., 2] - 3
        anchors = self.RULE.guided_anchors(scene.grid, shape, location)
        likely = location.sigmoid() >= 0.01
        with da.backend("reference"):
            result = Result.of(self.RULE.matcher(anchors, scene.objects()))
        assert result.positive.any()
        assert (result.matched == IGNORED).equal(~likely)
        assert_close(result, oracle(self.RULE.matcher, scene.replace(prior_boxes=anchors.boxes(), prior_valid=likely)))

    def test_a_shape_of_the_wrong_size_is_refused(self):
        with pytest.raises(ValueError, match="shape"):
            self.RULE.guided_anchors(self.LAYOUT.grid, torch.zeros(2, 5, 2))


@pytest.mark.parametrize("name", ["fcos", "fcos_torchvision", "atss", "yolov5"])
def test_a_head_may_list_its_coarsest_level_first(name):
    scene, criterion = random_scene_of(name, (256, 320), [("mixed", 25)]), da.criterion(name)
    outputs, grid, levels = head_for(criterion, scene), scene.grid, scene.grid.levels[::-1]
    rows, columns, strides, shapes = zip(*levels, strict=True)
    turned = da.Grid(grid.size, strides, shapes, grid.offset, list(zip(rows, columns, strict=True)))
    order = torch.cat(torch.arange(len(grid)).split(list(grid.counts))[::-1])
    with da.backend("reference"):
        usual = criterion(grid, scene.objects(), outputs)
        other = criterion(turned, scene.objects(), mapped(outputs, lambda tensor: tensor[:, order]))
    assert other.assignment.matched.equal(usual.assignment.matched[:, order])
    torch.testing.assert_close(other.terms, usual.terms)


def test_guided_anchoring_refuses_the_coarsest_level_first():
    scene = random_scene_of("guided_anchoring", (64, 64), [("mixed", 2)])
    with pytest.raises(ValueError, match="finest first"):
        da.get("guided_anchoring")(da.Grid((64, 64), (16, 8), [[(64, 64)], [(32, 32)]]), scene.objects())
