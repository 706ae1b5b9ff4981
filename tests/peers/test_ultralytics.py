"""Live comparison with Ultralytics' task-aligned assigner, which is run as a black box."""

from functools import cache

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from ultralytics.utils.tal import TaskAlignedAssigner, make_anchors

import detassign as da
from tests.support.running import Result, assert_close, assign, fast_backends
from tests.support.scenes import CLASSES, KINDS, Scene, centres, random_scene

SIZE, STRIDES = (192, 256), [8, 16, 32]
SETTINGS = {"yolov8": {"topk": 10}, "yolov10_one2one": {"topk": 1}, "yolo26_one2one": {"topk": 7, "topk2": 1}}


class WithoutZeroClaims(TaskAlignedAssigner):
    """The peer less its one fault: where an object runs short of metrics above 0, top-k fills up arbitrarily."""

    def select_topk_candidates(self, metrics, topk_mask=None):
        return super().select_topk_candidates(metrics, topk_mask) * (metrics > 0)


def peer_points() -> torch.Tensor:
    cells, strides = make_anchors([torch.empty(1, 1, SIZE[0] // s, SIZE[1] // s) for s in STRIDES], STRIDES)
    return cells * strides


@cache
def scene_for(trained: bool) -> Scene:
    images = [(kind, 20) for kind in KINDS] + [("mixed", 0)]
    return random_scene(da.default_grid("yolov8", SIZE), SIZE, images, seed=int(trained), trained=trained)


@cache
def peer(assigner: type, name: str, trained: bool) -> Result:
    scene = scene_for(trained)
    counts = scene.image.bincount(minlength=scene.batch_size)

    def padded(values):
        return pad_sequence(values.float().split(counts.tolist()), batch_first=True)

    *_, targets, positive, slot = assigner(num_classes=CLASSES, alpha=0.5, beta=6.0, stride=STRIDES, **SETTINGS[name])(
        scene.logits.sigmoid(),
        scene.predicted_boxes,
        peer_points(),
        padded(scene.labels[:, None]),
        padded(scene.boxes),
        padded(torch.ones(len(scene.boxes), 1)),
    )
    first = (counts.cumsum(0) - counts)[:, None]
    return Result(torch.where(positive.bool(), first + slot, da.BACKGROUND).int(), targets.sum(-1))


@pytest.mark.parametrize(
    "name", ["yolov8", "yolov9", "yolov10", "yolo11", "yolo26", "yolov10_one2one", "yolo26_one2one"]
)
def test_default_grid_has_the_points_of_the_peer(name):
    torch.testing.assert_close(centres(da.default_grid(name, SIZE).boxes()), peer_points(), rtol=0, atol=0)


@fast_backends
@pytest.mark.parametrize("trained", [True, False], ids=["trained", "untrained"])
@pytest.mark.parametrize("name", SETTINGS)
def test_differs_only_by_the_fault_of_claims_at_zero(name, trained, backend, record_property):
    result = assign(da.get(name), scene_for(trained), backend)
    assert_close(result, peer(WithoutZeroClaims, name, trained))

    changed = int((result.matched != peer(TaskAlignedAssigner, name, trained).matched).sum())
    record_property("positives", int(result.positive.sum()))
    record_property("priors changed by the fault", changed)
    # The repair must stay a small one, or the comparison above would no longer be with the peer.
    assert changed <= 0.05 * result.positive.sum()
