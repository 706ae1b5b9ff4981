"""Inputs on which published assigners crash, or return nonsense: a 640 px image with 8,400 priors.

Compiling without a graph break, the one further case, is in `contracts/test_runtime.py`.
"""

import math
from functools import cache

import pytest
import torch

import detassign as da
from tests.support.oracles import oracle
from tests.support.running import Result, assert_close, assert_identical, assign, assign_in_full, call, exact_backends
from tests.support.scenes import Layout, Scene, centres, corners, one_image, seeded, with_predictions

STRIDES = (8, 16, 32)
ON_ANCHORS = ("retinanet", "retinanet_torchvision", "ssd", "atss", "freeanchor", "yolov3", "yolov5", "yolov7")
PREDICTING = ("simota", "yolox", "yolov8", "yolov6", "tood", "ota")
RULES = (*ON_ANCHORS, *PREDICTING, "fcos", "fsaf", "autoassign", "guided_anchoring")
ON_CELLS = ("yolov3", "yolov5", "yolov7", "guided_anchoring")
ORDINARY = [[200.5, 210, 330, 300.25], [400, 80.5, 470.25, 190]]

pytestmark = exact_backends
every_rule = pytest.mark.parametrize("name", RULES)


@cache
def layout_for(on_anchors: bool, side: int) -> Layout:
    return Layout((side, side), STRIDES, [[(4 * s, 4 * s)] for s in STRIDES] if on_anchors else None)


def scene_for(name: str, boxes, labels=None, side: int = 640, trained: bool = True) -> Scene:
    # If priors all over the image predict an object, those outside it take all of TOOD's places.
    trained = trained and name != "tood"
    return with_predictions(one_image(layout_for(name in ON_ANCHORS, side), boxes, labels), trained=trained)


def checked(name: str, scene: Scene, backend: str) -> da.Assignment:
    """The preset's assignment, once it has been found equal to the oracle's."""
    assignment = call(da.get(name), scene, backend)
    assert_close(Result.of(assignment)._replace(details=None), oracle(da.get(name), scene))
    return assignment


def small_boxes() -> torch.Tensor:
    centre, side = torch.rand(2, 300, 2, generator=seeded(0))
    # For an image of 320 px, so that the rules lose some.
    return corners(320 * centre, 4 + 30 * side)


def predicting_nothing(scene: Scene) -> Scene:
    """No predicted box overlaps any object."""
    return scene.replace(predicted_boxes=torch.tensor([700.0, 700, 720, 720]).expand_as(scene.predicted_boxes))


@pytest.mark.parametrize("box", [[900, 900, 950, 950], [260, 260, 260, 260]], ids=["outside", "zero size"])
@every_rule
def test_a_box_that_touches_no_anchor(name, box, backend):
    scene = scene_for(name, ORDINARY)
    assignment = call(da.get(name), scene.append([box], [0]), backend)
    assert_close(Result.of(assignment)._replace(details=None), assign(da.get(name), scene, backend))
    assert assignment.lost().tolist() == [False, False, True]
    assert (assign(da.get(name), scene_for(name, [box]), backend).matched == da.BACKGROUND).all()


@pytest.mark.parametrize(
    ("box", "label", "message"),
    [
        ([300, 300, 200, 200], 0, ""),
        ([200, math.nan, 300, 300], 0, ""),
        ([200, 200, 300, 300], 4, r"label 4 is outside 0\.\.3"),
        ([200, 200, 300, 300], -1, "label -1"),
    ],
    ids=["swapped corners", "NaN", "label C", "label -1"],
)
@every_rule
def test_a_wrong_object_is_named(name, box, label, message, backend):
    with pytest.raises(ValueError, match=f"image 0, object 2: {message}"):
        assign(da.get(name), scene_for(name, ORDINARY).append([box], [0], [label]), backend)


@pytest.mark.parametrize(
    ("field", "value"), [("logits", math.nan), ("predicted_boxes", math.nan), ("predicted_boxes", math.inf)]
)
@pytest.mark.parametrize("name", PREDICTING)
def test_one_non_finite_prediction_at_a_candidate(name, field, value, backend):
    scene = scene_for(name, ORDINARY, labels=[2, 2])
    usual = assign(da.get(name), scene, backend)
    prior = usual.quality[0].where(usual.matched[0] == 0, 0).argmax()
    result = assign(da.get(name), scene.edit(field, (0, prior, 2), value), backend)
    assert result.matched[0, prior] == da.BACKGROUND
    assert result.quality.isfinite().all()
    # SimOTA's k may fall by the one IoU that it has lost.
    assert (result.matched == 0).sum() >= (usual.matched == 0).sum() - 1 > 0
    assert result.quality[result.matched == 1].equal(usual.quality[usual.matched == 1])


@every_rule
def test_no_objects(name, backend):
    expected = Result(torch.full((1, 8400), da.BACKGROUND, dtype=torch.int32), torch.zeros(1, 8400))
    assert_identical(assign(da.get(name), scene_for(name, []), backend), expected)


@pytest.mark.parametrize(
    ("name", "lost"),
    [(name, True) for name in ("atss", "fcos")]
    + [(name, False) for name in ("retinanet", "yolox", "yolov8", "yolov3", "freeanchor", "ota", "autoassign")],
)
def test_a_box_between_grid_points_is_reported_if_lost(name, lost, backend):
    assert checked(name, scene_for(name, [[101, 101, 105, 105]]), backend).lost().tolist() == [lost]


def test_a_small_box_keeps_its_tiny_targets_before_training(backend):
    scene = scene_for("yolov8", [[100, 100, 108, 108]])
    points = centres(scene.grid.boxes())
    scene = scene.replace(predicted_boxes=corners(points, torch.tensor(120.0))[None])
    result, expected = assign(da.get("yolov8"), scene, backend), oracle(da.get("yolov8"), scene)
    assert 0 < result.quality.max() < 1e-6
    assert_close(result, expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    ("name", "count"), [("atss", 0), ("fcos", 0), ("retinanet", 102), ("retinanet_torchvision", 102)]
)
def test_a_thin_box_keeps_its_exact_ties(name, count, backend):
    assert checked(name, scene_for(name, [[20, 101, 620, 105]]), backend).positives_per_object().tolist() == [count]


@every_rule
def test_many_small_boxes_in_either_order(name, backend):
    scene = scene_for(name, small_boxes(), labels=list(range(4)) * 75, side=320)
    for order in (torch.arange(300), torch.arange(300).flip(0)):
        assignment = checked(name, scene.take(order), backend)
        lost = ~torch.isin(torch.arange(300), assignment.pairs()[:, 0].cpu())
        assert lost.any() != (name in ("freeanchor", "yolov3"))  # These give every object a pair of its own.
        assert assignment.lost().cpu().equal(lost)


@pytest.mark.parametrize(("name", "each"), [("yolov8", 0), ("tood", 0), ("yolox", 1), ("simota", 1)])
def test_position_does_not_matter_at_zero_overlap(name, each, backend):
    scene = predicting_nothing(scene_for(name, [[0, 0, 96, 96], [320, 320, 416, 416]]))
    assert checked(name, scene, backend).positives_per_object().tolist() == [each, each]


@pytest.mark.parametrize("name", PREDICTING)
def test_a_distant_object_does_not_win_a_tie_at_zero(name, backend):
    scene = predicting_nothing(scene_for(name, [[400, 400, 460, 460], [0, 0, 60, 60], [0, 0, 61, 61]]))
    matched = checked(name, scene, backend).matched[0].cpu()
    assert (centres(scene.grid.boxes())[matched == 0] > 380).all()


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("atss", [False, True]),
        ("fcos", [False, True]),
        ("yolov5", [False, False]),
        ("retinanet_torchvision", [False, True]),
        ("yolov8", None),
        ("yolox", None),
    ],
)
def test_the_same_box_with_two_labels(name, lost, backend):
    assignment = checked(name, scene_for(name, [ORDINARY[0]] * 2, labels=[1, 3], trained=False), backend)
    assert assignment.positive.any()
    assert lost is None or assignment.lost().tolist() == lost


@pytest.mark.parametrize("name", ["retinanet", "retinanet_torchvision", *PREDICTING])
def test_a_box_whose_coordinates_sum_below_zero(name, backend):
    assert checked(name, scene_for(name, [[-100, -100, 60, 60]]), backend).lost().tolist() == [False]


# On these three levels, guided anchoring has no trial box large enough.
@pytest.mark.parametrize("name", [name for name in RULES if name != "guided_anchoring"])
def test_a_large_box_in_float16(name, backend):
    # Its area is beyond the largest float16.
    half = scene_for(name, [[101, 123, 501, 523]]).listed().map(lambda x: x.half() if x.is_floating_point() else x)
    expected = oracle(da.get(name), half.map(lambda x: x.float() if x.is_floating_point() else x))
    assert 0 < expected.positive.sum() < (8400 if name == "autoassign" else 200)  # Its bag is the whole box.
    for scene in [half.replace(prior_boxes=None), *([] if name in ON_CELLS else [half])]:
        assert_close(assign_in_full(da.get(name), scene, backend), expected)


@every_rule
def test_fewer_priors_than_k(name, backend):
    assert checked(name, scene_for(name, [[1, 2, 15, 15]], side=16), backend).matched.shape == (1, 6)


@every_rule
def test_an_ignore_region(name, backend):
    scene = scene_for(name, ORDINARY).with_regions([33, 401, 301, 601], [0])
    matched = checked(name, scene, backend).matched[0].cpu()
    distance = (centres(scene.grid.boxes()) - torch.tensor([167, 501])).norm(dim=1)
    assert (matched[distance < 30] == da.IGNORED).all()
