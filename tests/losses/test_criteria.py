"""What holds for every preset's criterion."""

import copy
import math
import pickle
from dataclasses import dataclass

import pytest
import torch

import detassign as da
from tests.losses.heads import KINDS, assert_same, every_criterion, every_kind, head_for, mapped, outcome, usual, waits
from tests.support.presets import image_of, scene_of
from tests.support.scenes import CLASSES


@every_criterion
def test_float32_gradients_are_those_of_autograd_in_float64(name):
    scene, outputs, fused = usual(name)
    assert fused.is_finite()
    assert all(gradient.any() for gradient in fused.gradients)
    assert_same(fused, outcome(da.criterion(name), scene, mapped(outputs, torch.Tensor.double), "reference"))


@pytest.mark.parametrize("name", ["retinanet", "fcos", "atss", "ssd", "rpn", "centernet", "yolov3", "yolox", "yolov6"])
def test_float64_gradients_are_the_slopes_of_the_loss(name):
    """These have no target that follows the predictions, once the assignment is fixed."""
    scene, outputs, _ = usual(name)
    criterion, priors = da.criterion(name), scene.priors()
    assignment = criterion(priors, scene.objects(), outputs).assignment
    given = [tensor.double().requires_grad_() for tensor in outputs if tensor is not None]

    def total(*tensors):
        rest = iter(tensors)
        return criterion.from_assignment(priors, assignment, mapped(outputs, lambda _: next(rest))).total

    assert torch.autograd.gradcheck(total, given, fast_mode=True, atol=1e-7)


@every_criterion
def test_a_batch_without_objects_reaches_every_output(name):
    scene, outputs, _ = usual(name)
    assert outcome(da.criterion(name), scene.take(torch.arange(0)), outputs).is_finite()


@every_kind
def test_masked_objects_are_absent_whatever_they_hold(name):
    scene, outputs, expected = usual(name)
    scene = scene.append([[30, 30, 90, 70], [math.nan] * 4], image=[1, 99], labels=[0, -1])
    assert_same(outcome(da.criterion(name), scene.replace(valid=torch.arange(7) < 5), outputs, "reference"), expected)


@every_kind
def test_ignored_priors_learn_nothing(name):
    scene, outputs, _ = usual(name)
    scene = scene.with_regions([[0, 0, 128, 96], [0, 0, 128, 96]], [0, 1])
    criterion = da.criterion(name)
    with da.backend("reference"):
        ignored = criterion(scene.priors(), scene.objects(), outputs).assignment.ignored
    assert ignored.any()
    # Guided anchoring's `matched` is about shapes alone. YOLOF's boxes also learn from entries that lost their prior.
    spared = {"guided_anchoring": "objectness", "yolof": "regression"}.get(name)
    fields = [field for field in outputs._fields if getattr(outputs, field) is not None]
    for field, gradient in zip(fields, outcome(criterion, scene, outputs, "reference").gradients, strict=False):
        if gradient.shape[:2] == ignored.shape and field != spared:
            assert not gradient[ignored].any(), field


@every_kind
def test_half_precision_views_under_autocast(name):
    scene, outputs, _ = usual(name)
    halves = mapped(outputs, lambda tensor: tensor.bfloat16().mT.contiguous().mT)
    with torch.autocast("cpu", torch.bfloat16):
        result = outcome(da.criterion(name), scene, halves)
    assert all(term.dtype == torch.float32 for term in result.terms.values())
    assert result.gradients[0].dtype == torch.bfloat16
    assert_same(result, outcome(da.criterion(name), scene, mapped(halves, torch.Tensor.float)), rtol=2e-2)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@every_criterion
def test_a_diverged_output_makes_the_total_and_a_gradient_not_finite(name, value):
    scene, outputs, expected = usual(name)
    fields = [field for field in outputs._fields if getattr(outputs, field) is not None]
    for field, gradient in zip(fields, expected.gradients, strict=False):
        # Where the gradient is largest, an output is surely read. A rule that reads it too then passes it over.
        broken = getattr(outputs, field).clone()
        broken.view(-1)[gradient.abs().flatten().argmax()] = value
        result = outcome(da.criterion(name), scene, outputs._replace(**{field: broken}))
        assert not sum(result.terms.values()).isfinite(), field
        assert not all(each.isfinite().all() for each in result.gradients), field


@every_criterion
def test_a_label_beyond_the_head_is_named(name):
    scene, outputs, _ = usual(name)
    label = -1 if outputs.logits is None else CLASSES
    with pytest.raises(da.LabelError, match=f"image 2, object 3: label {label}"):
        outcome(da.criterion(name), scene.edit("labels", 3, label), outputs)


@pytest.mark.parametrize("name", [name for name in KINDS if not waits(name) and name != "fsaf"])
def test_compiles_without_a_graph_break(name):
    """The compiled path pads a list of the positives. FSAF's hidden classes have no bound to pad theirs to."""
    scene, outputs, expected = usual(name)
    torch.compiler.reset()
    compiled = torch.compile(da.criterion(name), fullgraph=True, backend="eager")
    assert_same(outcome(compiled, scene, outputs), expected)


def test_compiles_forward_and_backward_once_for_any_number_of_objects():
    scene, outputs, _ = usual("yolov8")
    criterion = da.criterion("yolov8")
    torch.compiler.reset()
    compiled = torch.compile(criterion, fullgraph=True, backend="aot_eager")
    for count, stance in [(2, "default"), (3, "default"), (5, "fail_on_recompile")]:
        part = scene.take(torch.arange(count))
        with torch.compiler.set_stance(stance):
            assert_same(outcome(compiled, part, outputs), outcome(criterion, part, outputs))


@every_criterion
def test_the_padded_lists_of_a_gpu_give_the_same_result(name, monkeypatch):
    scene, outputs, expected = usual(name)
    empty = scene.take(torch.arange(0))
    without_objects = outcome(da.criterion(name), empty, outputs)
    monkeypatch.setattr("detassign.losses.positives.may_wait", lambda tensor: False)
    monkeypatch.setattr("detassign.losses.tally._needs_autograd", lambda head: True)
    assert_same(outcome(da.criterion(name), scene, outputs), expected)
    assert_same(outcome(da.criterion(name), empty, outputs), without_objects)


@every_kind
def test_copies_and_pickles(name):
    scene, outputs, expected = usual(name)
    criterion = da.criterion(name)
    for twin in (copy.deepcopy(criterion), pickle.loads(pickle.dumps(criterion))):
        assert repr(twin) == repr(criterion)
        assert_same(outcome(twin, scene, outputs), expected)


@every_kind
def test_scores_have_a_column_for_each_class(name):
    scene, outputs, _ = usual(name)
    classes = 1 if outputs.logits is None else CLASSES
    assert da.criterion(name).scores(outputs).shape == (scene.batch_size, len(scene.priors()), classes)


@pytest.mark.parametrize(
    ("name", "assigner"),
    [
        ("yolov8", "atss"),
        ("yolov8", "yolox"),
        ("yolox", "yolov8"),
        ("retinanet", "atss"),
        ("atss", "retinanet"),
        ("fcos", "yolov8"),
        ("ssd", "tood"),
        ("yolov5", "yolov7"),
        ("atss", "fsaf"),
        ("retinanet", "rpn"),
    ],
)
def test_another_rule_under_a_loss(name, assigner):
    scene, criterion = scene_of(name), da.criterion(name, assigner)
    outputs = head_for(criterion, scene)
    assert outcome(criterion, scene, outputs, "reference").is_finite()
    column = criterion._background_column
    boxes = criterion.coder.decode(scene.grid, outputs.regression)
    predictions = da.Predictions(outputs.logits, boxes, outputs.objectness, background_column=column)
    with da.backend("reference"):
        used = criterion(scene.grid, scene.objects(), outputs).assignment
        assert used.matched.equal(da.get(assigner)(scene.grid, scene.objects(), predictions).matched)


@pytest.mark.parametrize(
    ("name", "assigner", "reason"),
    [
        ("yolov8", "autoassign", "chooses no positives"),
        ("atss", "centernet", "heat map"),
        ("yolov5", "atss", "one cell"),
        ("freeanchor", "atss", "bags"),
        ("yolov2", da.EnsurePositives(da.get("yolov2")), "own cell"),
    ],
)
def test_a_pairing_that_cannot_work_is_refused_with_its_reason(name, assigner, reason):
    with pytest.raises(ValueError, match=reason):
        da.criterion(name, assigner)
    criterion = da.criterion(name)
    with pytest.raises(ValueError, match=reason):
        criterion.assigner = da.get(assigner) if isinstance(assigner, str) else assigner
    assert repr(criterion.assigner) == repr(da.criterion(name).assigner)


@pytest.mark.parametrize(
    ("setting", "value"),
    [("box_weight", -1), ("box_weight", math.nan), ("box_term", "giou"), ("normaliser", "mean"), ("box_weigth", 1)],
)
def test_a_senseless_setting_is_refused_by_name(setting, value):
    with pytest.raises((TypeError, ValueError), match=setting):
        da.criterion("atss", **{setting: value})


def test_a_box_term_set_later_must_fit_the_coder():
    scene, outputs, _ = usual("yolov8")
    criterion = da.criterion("yolov8")
    criterion.box_term = da.losses.ProbIoU()
    with pytest.raises(ValueError, match="only one of them is rotated"):
        criterion(scene.grid, scene.objects(), outputs)


def test_a_term_may_have_slots():
    @dataclass(frozen=True, slots=True)
    class Sharper(da.losses.Focal):
        gamma: float = 3.0

    scene, outputs, _ = usual("retinanet")
    own, stock = (da.criterion("retinanet", class_term=term) for term in (Sharper(), da.losses.Focal(gamma=3.0)))
    assert_same(outcome(own, scene, outputs), outcome(stock, scene, outputs))


def test_wrong_outputs_are_refused_by_name():
    scene, outputs, _ = usual("atss")
    for wrong, message in [
        (outputs._replace(objectness=None), "objectness"),
        (outputs._replace(regression=outputs.regression[..., :3]), "regression has shape"),
        (outputs._replace(logits=outputs.logits.mT), "logits has shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            da.criterion("atss")(scene.grid, scene.objects(), wrong)
    with pytest.raises(ValueError, match="anchor boxes"):
        da.criterion("atss")(da.default_grid("fcos", (96, 128)), scene.objects(), outputs)
    with pytest.raises(ValueError, match="one head"):
        da.criterion("atss")(scene.grid, scene.objects(), outputs, outputs)


@pytest.mark.parametrize(
    ("name", "epoch", "weights"),
    [("yolov10", None, (1, 1)), ("yolo26", 0, (0.8, 0.2)), ("yolo26", 5, (0.45, 0.55)), ("yolo26", 10, (0.1, 0.9))],
)
def test_two_heads_are_mixed_as_published(name, epoch, weights):
    scene, first, _ = usual(name)
    second, inputs = head_for(da.criterion(name), scene, seed=1), (scene.grid, scene.objects())
    alone = da.criterion(name)(*inputs, first).total, da.criterion(f"{name}_one2one")(*inputs, second).total
    both = da.criterion(name, epochs=11)(*inputs, first, second, epoch=epoch)
    torch.testing.assert_close(both.total, weights[0] * alone[0] + weights[1] * alone[1])
    assert both.second_assignment.positives_per_object().max() == 1


def test_a_mix_that_changes_needs_the_epochs():
    scene, outputs, _ = usual("yolo26")
    with pytest.raises(ValueError, match="epochs="):
        da.criterion("yolo26")(scene.grid, scene.objects(), outputs, outputs, epoch=3)


@pytest.mark.parametrize("name", ["tood", "yolov6", "yolov2"])
def test_a_warm_up_ends(name):
    scene, outputs, expected = usual(name)
    assert_same(outcome(da.criterion(name), scene, outputs, epoch=4), expected)
    assert outcome(da.criterion(name), scene, outputs, epoch=0).terms["box"] != expected.terms["box"]


def test_an_assignment_made_without_logits_has_its_labels_checked():
    scene, outputs, _ = usual("atss")
    assignment = da.get("atss")(scene.grid, scene.edit("labels", 3, CLASSES).objects())
    with pytest.raises(da.LabelError, match=f"image 2, object 3: label {CLASSES}"):
        da.criterion("atss").from_assignment(scene.grid, assignment, outputs)


def test_rtmdet_learns_the_true_box_from_a_prior_outside_it():
    scene, criterion = image_of("rtmdet", [[30, 30, 50, 50]]), da.criterion("rtmdet", box_weight=1.0)
    outputs, matched = head_for(criterion, scene), torch.full((1, len(scene.grid)), -1, dtype=torch.int32)
    matched[0, 0] = 0
    terms = criterion.from_assignment(scene.grid, da.Assignment(matched, scene.objects()), outputs).terms
    box = criterion.coder.decode(scene.grid, outputs.regression)[0, 0]
    torch.testing.assert_close(terms["box"], da.losses.GIoU()(box, scene.boxes[0]))


def test_a_centre_beyond_the_edge_leaves_the_loss_a_minimum():
    scene = image_of("yolov3", [[100, 30, 200, 70]])
    outputs = head_for(da.criterion("yolov3"), scene)
    outputs.regression[..., 0] = 1000
    assert outcome(da.criterion("yolov3"), scene, outputs).terms["box"] >= 0


@pytest.mark.parametrize("name", ["autoassign", "freeanchor"])
def test_objects_without_area_or_outside_the_image_change_no_bag_loss(name):
    scene, outputs, expected = usual(name)
    scene = scene.append([[30, 30, 30, 70], [900, 900, 950, 950]], image=[0, 2], labels=[0, 1])
    assert_same(outcome(da.criterion(name), scene, outputs), expected)


@pytest.mark.parametrize("name", ["tood", "rtmdet", "fsaf"])
def test_padding_is_ignored_as_in_mmdetection(name):
    scene, outputs, _ = usual(name)
    objects = scene.replace(image_sizes=torch.tensor([[96, 64]] * 3)).objects()
    with da.backend("reference"):
        ignored = da.criterion(name)(scene.grid, objects, outputs).assignment.ignored
    assert (ignored == (scene.grid.centers()[:, 0] >= 64)).all()
