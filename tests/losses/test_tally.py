"""What is particular to the losses that run as plans, and read their inputs again in the backward pass."""

import gc
import weakref
from dataclasses import dataclass

import pytest
import torch

import detassign as da
from detassign.steps.runner import trace
from tests.losses.heads import assert_same, head_for, mapped, outcome, usual
from tests.support.presets import random_scene_of
from tests.support.running import placed


@pytest.mark.parametrize(
    ("name", "rule"), [("fsaf", "fsaf"), ("yolov8", "fsaf"), ("fcos", "fcos"), ("yolov8_obb", "yolov8_obb")]
)
def test_rescued_priors_and_hidden_classes_are_taught_as_by_autograd(name, rule):
    criterion = da.criterion(name, da.EnsurePositives(da.get(rule)))
    scene = random_scene_of(name, (64, 64), [("tiny", 30), ("crowded", 30)])
    outputs = head_for(criterion, scene)
    assert criterion.assign(scene.priors(), scene.objects(), outputs).rescue.outside.any()
    expected = outcome(criterion, scene, mapped(outputs, torch.Tensor.double))
    assert_same(outcome(criterion, scene, outputs), expected)


@pytest.mark.parametrize("name", ["yolox", "fsaf"])
def test_triton_writes_each_class(name):
    scene, outputs, expected = usual(name)
    scene = placed(scene, "triton")
    outputs = mapped(outputs, lambda tensor: tensor.to(scene.boxes.device))
    assert_same(outcome(da.criterion(name), scene, outputs, "triton"), expected)


def test_a_new_weight_needs_no_new_kernel():
    scene, outputs, expected = usual("yolov8")
    plans = trace.cache_info().misses
    result = outcome(da.criterion("yolov8", box_weight=15.0), scene, outputs)
    torch.testing.assert_close(result.terms["box"], 2 * expected.terms["box"])
    assert trace.cache_info().misses == plans


def test_objects_from_a_teacher_in_inference_mode():
    scene, outputs, expected = usual("yolov8")
    with torch.inference_mode():
        scene = scene.map(torch.clone)
    assert_same(outcome(da.criterion("yolov8"), scene, outputs), expected)


def test_boxes_that_change_before_the_backward_pass_are_refused():
    scene, outputs, _ = usual("yolov8")
    objects, outputs = scene.map(torch.clone).objects(), mapped(outputs, lambda x: x.clone().requires_grad_())
    total = da.criterion("yolov8")(scene.priors(), objects, outputs).total
    objects.boxes.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


@pytest.mark.parametrize("trained", ["logits", "regression", "objectness"])
@pytest.mark.parametrize("name", ["fcos", "yolox"])
def test_the_other_branches_may_be_frozen(name, trained):
    scene, outputs, expected = usual(name)
    own = getattr(outputs, trained).clone().requires_grad_()
    da.criterion(name)(scene.priors(), scene.objects(), outputs._replace(**{trained: own})).total.backward()
    torch.testing.assert_close(own.grad, expected.gradients[outputs._fields.index(trained)])


def test_a_loss_that_is_kept_does_not_keep_the_outputs():
    scene, outputs, _ = usual("yolov8")
    outputs = mapped(outputs, lambda tensor: tensor.clone().requires_grad_() * 1)
    logits, losses = weakref.ref(outputs.logits), da.criterion("yolov8")(scene.priors(), scene.objects(), outputs)
    losses.total.backward()
    del outputs
    gc.collect()
    assert logits() is None


def test_an_index_beyond_the_objects_is_refused():
    scene, outputs, _ = usual("yolov8")
    matched = torch.full(outputs.logits.shape[:2], len(scene.boxes), dtype=torch.int32)
    with pytest.raises(ValueError, match="beyond its"):
        da.criterion("yolov8").from_assignment(scene.priors(), da.Assignment(matched, scene.objects()), outputs)


def test_a_hand_made_assignment_has_its_shapes_checked():
    scene, outputs, _ = usual("yolov8")
    criterion = da.criterion("yolov8")
    made = criterion.assign(scene.priors(), scene.objects(), outputs)
    for name, wrong in [
        ("quality", da.Assignment(made.matched, made.objects, made.quality[:1])),
        ("sampled", da.SampledAssignment(made, made.positive[:1])),
    ]:
        with pytest.raises(ValueError, match=name):
            criterion.from_assignment(scene.priors(), wrong, outputs)


@dataclass(frozen=True)
class FirstPrior(da.Rule):
    """In plain PyTorch, with no plan."""

    missing: int = 0
    reads_predictions = False

    def assign(self, batch, generator, epoch):
        matched = torch.full((batch.objects.batch_size, len(batch.priors) - self.missing), -1, dtype=torch.int32)
        matched[batch.objects.image[0], 0] = 0
        return da.Assignment(matched, batch.objects)


def test_a_rule_without_a_plan_has_its_objects_and_its_result_checked():
    scene, outputs, _ = usual("atss")
    assert outcome(da.criterion("atss", FirstPrior()), scene, outputs).is_finite()
    with pytest.raises(da.LabelError, match="label 99"):
        outcome(da.criterion("atss", FirstPrior()), scene.edit("labels", 0, 99), outputs)
    with pytest.raises(ValueError, match=r"assignment\.matched"):
        outcome(da.criterion("atss", FirstPrior(missing=1)), scene, outputs)
