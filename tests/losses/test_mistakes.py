"""Honest mistakes with a criterion, each of which could give a plausible loss."""

import copy
from dataclasses import dataclass

import pytest
import torch

import detassign as da
from detassign import losses
from tests.losses.heads import head_for, outcome, usual
from tests.support.presets import scene_of
from tests.support.running import CPU_BACKENDS


@pytest.mark.parametrize(("name", "value"), [("class_term", torch.nn.BCEWithLogitsLoss()), ("box_weight", -1.0)])
def test_a_wrong_setting_is_refused_at_first_and_later(name, value):
    with pytest.raises(ValueError, match=f"{name} is .*; expected"):
        da.criterion("fcos", **{name: value})
    with pytest.raises(ValueError, match=f"{name} is .*; expected"):
        setattr(da.criterion("fcos"), name, value)


def test_a_second_rule_may_be_a_module():
    class Learned(torch.nn.Module, da.Rule):
        def __init__(self):
            super().__init__()
            self.radius = torch.nn.Parameter(torch.ones(()))

    criterion = copy.deepcopy(da.criterion("yolov10", second_assigner=Learned()))
    assert list(criterion.parameters()) == [criterion.second_assigner.radius]


@pytest.mark.parametrize(
    ("parent", "method", "cause"),
    [
        (losses.Focal, "__init__", "as fields"),
        (losses.GIoU, "__call__", "override its formula"),
        (losses.Focal, "at_target", "at_target and background together"),
        (losses.Distances, "summary", "summary and traced_summary together"),
    ],
)
def test_an_override_that_kernels_would_not_see_is_refused(parent, method, cause):
    with pytest.raises(TypeError, match=cause):
        type("Mine", (parent,), {method: lambda *args: None})


def test_a_term_of_ones_own_has_a_kernel_for_each_setting():
    class Loose(losses.BCE):
        scale: float = 1.0

        def at_target(self, logit, target):
            return self.scale * losses.BCE.at_target(self, logit, target)

        def background(self, logit):
            return self.scale * losses.BCE.background(self, logit)

    with pytest.raises(TypeError, match="frozen=True"):
        Loose()

    @dataclass(frozen=True)
    class Scaled(Loose):
        scale: float = 1.0

    logits, targets = torch.zeros(1, 2), torch.ones(1, 2)
    once, tenfold = (losses.objectness_loss(logits, targets, Scaled(scale=scale)) for scale in (1.0, 10.0))
    torch.testing.assert_close(tenfold, 10 * once)


def by_hand(row, **changes):
    """Each function of an assignment in which the last image's first prior learns `row`."""
    boxes, grid = torch.tensor([[0.0, 0, 9, 9]] * 2), da.default_grid("retinanet", (32, 32))
    given = {"labels": torch.tensor([0, 0]), "image": torch.tensor([0, 1])} | changes
    matched = torch.full((2, len(grid)), da.BACKGROUND, dtype=torch.int32)
    matched[1, 0] = row
    assignment = da.Assignment(matched, da.Objects(boxes, batch_size=2, **given))
    outputs = da.HeadOutputs(torch.zeros(2, len(grid), 3), torch.zeros(2, len(grid), 4))
    return [
        lambda: da.criterion("retinanet").from_assignment(grid, assignment, outputs),
        lambda: losses.class_loss(losses.Focal(), outputs.logits, assignment),
        lambda: losses.softmax_loss(outputs.logits, assignment),
    ]


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize(
    ("row", "changes", "cause"),
    [
        (0, {}, "image 1 the row 0, which is not its own"),
        (1, {"valid": torch.tensor([True, False])}, "image 1 the row 1, which is not its own"),
        (2, {}, "beyond its 2 objects"),
        (1, {"labels": torch.tensor([0, -1])}, "image 1, object 1: label -1"),
    ],
)
def test_an_assignment_made_by_hand_is_checked(row, changes, cause, backend):
    for loss in by_hand(row, **changes):
        with da.backend(backend), pytest.raises(ValueError, match=cause):
            loss()


def test_centerness_needs_the_assignments_own_priors():
    assignment = da.get("fcos")(da.default_grid("fcos", (64, 64)), scene_of("fcos").objects())
    with pytest.raises(ValueError, match=r"assignment\.matched has shape"):
        losses.centerness_targets(da.default_grid("fcos", (128, 128)), assignment)


def test_guided_anchoring_needs_its_own_assignment():
    scene, outputs, _ = usual("guided_anchoring")
    plain = da.Assignment(torch.full(outputs.objectness.shape, da.BACKGROUND, dtype=torch.int32), scene.objects())
    with pytest.raises(ValueError, match="needs a GuidanceAssignment"):
        da.criterion("guided_anchoring").from_assignment(scene.priors(), plain, outputs)


@pytest.mark.parametrize("coder", [losses.AnchorOffsets(), losses.AnchorOffsets(size="squared_sigmoid")])
def test_a_box_beyond_the_coders_range_gives_a_finite_loss(coder):
    scene, criterion = scene_of("retinanet"), da.criterion("retinanet", coder=coder)
    assert outcome(criterion, scene, head_for(criterion, scene)).is_finite()


def test_a_quality_is_a_target_and_has_no_gradient():
    matched, quality = torch.zeros(1, 4, dtype=torch.int32), torch.ones(1, 4, requires_grad=True)
    assert not da.Assignment(matched, scene_of("yolov8").objects(), quality).quality.requires_grad
