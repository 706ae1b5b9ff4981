import torch

import detassign as da
from detassign.demo.predictions import stand_in_predictions
from detassign.demo.proposals import stand_in_proposals
from detassign.demo.scene import KINDS, SIZE, crowded_scene
from detassign.demo.trials import group_alike
from detassign.rules.presets import PRESETS


def test_scene_follows_its_seed_and_has_every_kind_inside_the_image():
    objects = crowded_scene()
    assert torch.equal(objects.boxes, crowded_scene().boxes)
    assert not torch.equal(objects.boxes, crowded_scene(seed=1).boxes)
    assert objects.labels.unique().tolist() == list(range(len(KINDS)))
    assert (objects.boxes >= 0).all()
    assert (objects.boxes[:, 2:] <= torch.tensor(SIZE[::-1])).all()


def test_predictions_repeat_and_have_learnt_the_large_object():
    grid, objects = da.default_grid("yolov8", SIZE), crowded_scene()
    first, second = (stand_in_predictions(grid, objects, len(KINDS)) for _ in range(2))
    assert torch.equal(first.logits, second.logits)
    assert torch.equal(first.boxes, second.boxes)
    assert (first.boxes[..., 2:] > first.boxes[..., :2]).all()
    confident = first.boxes[0, first.logits[0, :, KINDS.index("large")] > 0]
    assert (confident - objects.boxes[0]).abs().amax(1).min() < 25


def test_proposals_repeat_stay_in_the_image_and_include_near_misses():
    objects = crowded_scene()
    priors = stand_in_proposals(objects, SIZE)
    boxes = priors.boxes()[0]
    assert torch.equal(boxes, stand_in_proposals(objects, SIZE).boxes()[0])
    assert ((boxes >= 0) & (boxes <= torch.tensor(SIZE[::-1] * 2))).all()
    with da.backend("reference"):
        assignment = da.get("fast_rcnn")(priors, objects)
    assert min(assignment.positive.sum(), assignment.background.sum(), assignment.ignored.sum()) > len(objects)
    assert stand_in_predictions(priors, objects, len(KINDS)).boxes.isfinite().all()


def test_presets_share_a_group_only_if_rule_and_grid_are_equal(monkeypatch):
    monkeypatch.setitem(PRESETS, "coarse", PRESETS["yolov8"]._replace(grid=lambda size: da.Grid(size, (32,))))
    groups = group_alike(["yolov8", "yolov10_one2one", "coarse", "yolo11"])
    assert groups == [["yolov8", "yolo11"], ["yolov10_one2one"], ["coarse"]]
