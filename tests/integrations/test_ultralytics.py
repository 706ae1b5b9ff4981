"""Bare Ultralytics models, patched beside stock ones."""

import math
import pickle
import sys
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from functools import cache

import pytest
import torch
import ultralytics
from ultralytics.cfg import get_cfg
from ultralytics.nn import tasks
from ultralytics.utils import loss as host_losses
from ultralytics.utils.tal import TaskAlignedAssigner

import detassign as da
from detassign.integrations.ultralytics import lost_objects, patch, set_epoch, unpatch, versions
from detassign.recipes import finish, inside, probiou
from tests.integrations.side_by_side import as_center_and_size, assert_copes, each_breaking_box

CLASSES = 3
HEADS = {
    "detect": (tasks.DetectionModel, "Detect", ["nc"], {}),
    "end2end": (tasks.DetectionModel, "Detect", ["nc"], {"end2end": True, "reg_max": 1}),
    "segment": (tasks.SegmentationModel, "Segment", ["nc", 8, 16], {}),
    "pose": (tasks.PoseModel, "Pose", ["nc", [2, 3]], {"kpt_shape": [2, 3]}),
    "obb": (tasks.OBBModel, "OBB", ["nc", 1], {}),
    "obb26": (tasks.OBBModel, "OBB26", ["nc", 1], {"end2end": True, "reg_max": 1}),
    "segment26": (tasks.SegmentationModel, "Segment26", ["nc", 8, 16], {"end2end": True, "reg_max": 1}),
    "pose26": (tasks.PoseModel, "Pose26", ["nc", [2, 3]], {"end2end": True, "reg_max": 1, "kpt_shape": [2, 3]}),
}


@pytest.fixture(autouse=True)
def _nothing_to_compile():
    with da.backend("reference"), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@cache
def _tiny(head, levels):
    kind, name, arguments, settings = HEADS[head]
    backbone = [[-1, 1, "Conv", [16, 3, 2]] for _ in range(levels[-1])]
    layers = {"backbone": backbone, "head": [[[level - 1 for level in levels], 1, name, list(arguments)]]}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = kind({"nc": CLASSES, **settings, **layers}, verbose=False)
    if model.model[-1].reg_max > 1:  # Short distances, as after some training: untrained targets are next to 0.
        for branch in model.model[-1].cv2:
            branch[-1].bias.data = torch.arange(16).repeat(4) * -0.5
    return model


def tiny(head="detect", levels=(3, 4, 5)):
    """A real head, with strides of 2 ** `levels`, on one convolution a level."""
    model = deepcopy(_tiny(head, levels))
    model.args = get_cfg()
    return model


def make_batch(seed=0, size=(64, 96), counts=(3, 0, 2), rotated=False):
    random = torch.Generator().manual_seed(seed)
    total = sum(counts)
    center, sides, *_ = torch.rand(2, total, 2, generator=random)
    batch = {
        "img": torch.rand(len(counts), 3, *size, generator=random),
        "batch_idx": torch.arange(len(counts)).repeat_interleave(torch.tensor(counts)).float(),
        "cls": torch.randint(CLASSES, (total, 1), generator=random).float(),
        "bboxes": torch.cat([0.25 + center / 2, 0.1 + sides * 0.4], 1),
        "masks": torch.randint(4, (len(counts), size[0] // 4, size[1] // 4), generator=random),
        "keypoints": torch.rand(total, 2, 3, generator=random),
    }
    if rotated:
        batch["bboxes"] = torch.cat([batch["bboxes"], torch.rand(total, 1, generator=random) * 3 - 0.7], 1)
    return batch


def batch_for(model, *arguments, **settings):
    return make_batch(*arguments, rotated=isinstance(model, tasks.OBBModel), **settings)


def gradients(model):
    return torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None])


def assert_same_step(stock, patched, batch):
    results = []
    for model in (stock, patched):
        model.zero_grad()
        loss, items = model.loss(batch)
        loss.sum().backward()
        results.append((loss.detach(), items, gradients(model)))
    (expected, expected_items, expected_gradients), (loss, items, found) = results
    assert list(items) == list(expected_items)
    torch.testing.assert_close((loss, items), (expected, expected_items), rtol=1e-4, atol=1e-6)
    assert (found - expected_gradients).norm() <= 1e-4 * expected_gradients.norm()


def train_side_by_side(stock, patched, steps=3):
    """Each step starts from the same weights: batch norm over so few cells magnifies rounding a thousand times."""
    optimizer = torch.optim.SGD(patched.parameters(), lr=1e-4, momentum=0.9)
    for step in range(steps):
        assert_same_step(stock, patched, batch_for(stock, step))
        optimizer.step()
        for own, trained in zip(stock.parameters(), patched.parameters(), strict=True):
            own.data.copy_(trained.data)
        for model in (stock, patched):
            if hasattr(model.criterion, "update"):
                model.criterion.update()
    assert sum(lost_objects(patched).end_epoch().objects.values()) == 5 * steps


def total(model, batch=None):
    return model.loss(batch or batch_for(model))[0].sum().item()


@pytest.mark.parametrize("name", ["yolov8n", "yolov9t", "yolov10n", "yolo11n", "yolo26n"])
def test_a_real_model_trains_as_the_stock_one(name):
    config = tasks.yaml_model_load(f"{name}.yaml")
    if name != "yolo11n" and "scales" in config:  # Every layer is there, at half the width.
        config["scales"]["n"][1] /= 2
    stock = tasks.DetectionModel(config, nc=CLASSES, verbose=False)
    stock.args = get_cfg(overrides={"epochs": 3})
    with da.backend("numba" if name == "yolo11n" else "reference"):
        train_side_by_side(stock, patch(deepcopy(stock)), steps=3 if name == "yolo11n" else 2)


@pytest.mark.parametrize("levels", [(2, 3, 4, 5), (3, 4, 5, 6), (4,)], ids=["p2", "p6", "one level"])
def test_other_levels_and_changing_sizes(levels):
    stock, patched = tiny(levels=levels), patch(tiny(levels=levels))
    for size in [(64, 64), (128, 64), (72, 100)]:
        assert_same_step(stock, patched, make_batch(size=size))


@pytest.mark.parametrize("head", ["detect", "end2end", "segment", "pose"])
def test_each_task_trains_as_the_stock_one(head, monkeypatch):
    # The host fills up an object's top k with priors of no overlap, and its mask and keypoint terms count those.
    select = TaskAlignedAssigner.select_topk_candidates
    if head in ("segment", "pose"):
        monkeypatch.setattr(
            TaskAlignedAssigner, "select_topk_candidates", lambda *a, **k: select(*a, **k) * (a[1] > 0).char()
        )
    stock, patched = tiny(head), patch(tiny(head))
    train_side_by_side(stock, patched)
    assert_same_step(stock, patched, make_batch(counts=(0, 0)))

    other = patch(deepcopy(patched), "atss")
    monkeypatch.setattr(TaskAlignedAssigner, "forward", None)
    assert total(patched) != pytest.approx(total(other))


@pytest.mark.parametrize("head", ["obb", "obb26"])
def test_rotated_boxes_train_as_the_stock_ones(head, monkeypatch):
    stock, patched = tiny(head), patch(tiny(head))
    train_side_by_side(stock, patched, steps=2)
    assert_same_step(stock, patched, batch_for(stock, counts=(0, 0)))
    expected = total(stock)
    monkeypatch.setattr(TaskAlignedAssigner, "forward", None)
    assert total(deepcopy(patched)) == pytest.approx(expected, rel=1e-4)
    assert b"detassign" not in pickle.dumps(patched)
    with pytest.raises(TypeError, match="not callable"):
        total(unpatch(patched))


def test_rotated_settings_count_and_thin_objects_are_lost():
    stock, patched, batch = tiny("obb"), patch(tiny("obb")), make_batch(size=(64, 128), rotated=True)
    batch["bboxes"][:3, 2:4] = torch.tensor([[1.9, 30], [30, 1.9], [30, 2]]) / torch.tensor([128, 64])
    batch["batch_idx"][2] = 1
    for model in (stock, patched):
        model.args.angle, model.class_weights = 3.0, torch.tensor([0.2, 1.0, 3.0])
        model.criterion = model.init_criterion()
        model.criterion.bbox_loss.floor = 0.2
    assert_same_step(stock, patched, batch)
    counts = lost_objects(patched).end_epoch()
    assert sum(counts.objects.values()) == 5
    assert sum(counts.lost.values()) == counts.lost["under 16 px"] == 2
    batch["bboxes"][0, 2] = -0.1
    with pytest.raises(da.LabelError, match="image 0, object 0"):
        patched.loss(batch)


@pytest.mark.parametrize(("head", "needed"), [("detect", "upright"), ("obb", "rotated")])
def test_labels_of_the_other_kind_are_named(head, needed):
    with pytest.raises(ValueError, match=f"needs a data set of {needed} boxes"):
        patch(tiny(head)).loss(make_batch(rotated=head != "obb"))


@dataclass(frozen=True)
class Closest(da.Rule):
    """A user's rule, for upright and rotated boxes alike."""

    def recipe(self, scene):
        box = scene.pair.rotated_object
        value = probiou(box, scene.pair.rotated_predicted)
        finish(inside(scene, box).top(2, by=value).best_object(by=value), quality=value)


def library_loss(name, rule, batch, preds, **settings):
    boxes = batch["bboxes"] * torch.tensor([96, 64, 96, 64, 1][: batch["bboxes"].shape[1]])
    if "angle" not in preds:
        boxes = torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)
    objects = da.Objects(boxes, batch["cls"][:, 0].long(), batch["batch_idx"].long(), len(batch["img"]))
    regression = torch.cat([preds[part] for part in ("boxes", "angle") if part in preds], 1)
    outputs = da.HeadOutputs(preds["scores"].mT, regression.mT)
    return da.criterion(name, rule)(da.Grid((64, 96), (8, 16, 32)), objects, outputs, **settings)


@pytest.mark.parametrize(("head", "name"), [("detect", "yolov8"), ("obb", "yolov8_obb")])
def test_a_rule_of_the_users_own_trains(head, name):
    model = patch(tiny(head), Closest())
    batch = batch_for(model)
    preds = model(batch["img"])
    loss, expected = model.loss(batch, preds)[0].sum(), library_loss(name, Closest(), batch, preds)
    assert expected.assignment.positives_per_object().max() == 2
    torch.testing.assert_close(loss, expected.total)
    outputs = [preds[part] for part in ("boxes", "scores", "angle") if part in preds]
    found, wanted = (torch.autograd.grad(each, outputs) for each in (loss, expected.total))
    torch.testing.assert_close(found, wanted)
    assert all(gradient.any() for gradient in found)


@pytest.mark.parametrize(("head", "name"), [("detect", "yolov8"), ("obb", "yolov8_obb")])
def test_ensure_positives_teaches_an_object_that_was_lost(head, name):
    batch = batch_for(tiny(head), counts=(2,))
    batch["bboxes"][:] = torch.tensor([0.5, 0.5, 0.05, 0.07, 0.4][: batch["bboxes"].shape[1]])
    batch["cls"][:, 0] = torch.tensor([0.0, 1.0])  # Twins: the first wins every dispute.
    for rule, lost in ((None, 1), (da.EnsurePositives(da.get(name)), 0)):
        model = patch(tiny(head), rule)
        preds = model(batch["img"])
        (slope,) = torch.autograd.grad(model.loss(batch, preds)[0].sum(), preds["scores"])
        assert sum(lost_objects(model).end_epoch().lost.values()) == lost
        assert (slope[0, 1] < 0).sum() == 1 - lost


def test_a_prior_outside_a_rescued_rotated_object_learns_a_box_that_holds_both():
    """The object is 3 px across, and its prior is 3.5 px to the right of its centre, at either angle."""
    model, batch = patch(tiny("obb26"), one_to_one=da.EnsurePositives(Closest())), make_batch(counts=(1,))
    preds = model(batch["img"])
    for size, angle, distances in (((3, 5), 0, (5, 2.5, 0.5, 2.5)), ((5, 3), math.pi / 2, (2.5, 0.5, 2.5, 5))):
        batch["bboxes"] = torch.tensor([[32.5 / 96, 36 / 64, size[0] / 96, size[1] / 64, angle]])
        preds["one2one"]["boxes"] = (torch.tensor(distances) / 8)[:, None].expand_as(preds["one2one"]["boxes"])
        preds["one2one"]["angle"] = torch.full_like(preds["one2one"]["angle"], angle)
        _, items = model.loss(batch, preds)
        assert items["l1_loss"] < 1e-6
        assert 0 < items["box_loss"] < 1e-2


@pytest.mark.parametrize("head", ["detect", "end2end"])
def test_loss_takes_given_predictions_and_any_form_of_labels(head):
    stock, patched, batch = tiny(head).eval(), patch(tiny(head)).eval(), make_batch()
    labels = {
        "batch_idx": batch["batch_idx"].long()[:, None],
        "cls": batch["cls"].int()[:, 0],
        "bboxes": batch["bboxes"],
    }
    stock.criterion = stock.init_criterion()  # Made in inference mode, the host's could not train afterwards.
    with torch.inference_mode():
        preds = stock(batch["img"])
        assert isinstance(preds, tuple)
        torch.testing.assert_close(patched.loss(labels, preds), stock.loss(labels, preds), rtol=1e-4, atol=1e-6)
    assert lost_objects(patched).end_epoch() is None
    assert_same_step(stock.train(), patched.train(), batch)


def test_settings_made_after_the_patch_count():
    stock, patched = tiny(), patch(tiny())
    for model in (stock, patched):
        model.args = get_cfg(overrides={"box": 2.0})
        model.class_weights = torch.tensor([0.2, 1.0, 3.0])
    assert_same_step(stock, patched, make_batch())
    for model in (stock, patched):
        model.args.cls, model.args.dfl = 1.5, 0.0
        model.criterion.assigner.topk = model.criterion.assigner.topk2 = 3
        model.criterion.assigner.beta = 2.0
    assert_same_step(stock, patched, make_batch())


@pytest.mark.parametrize("rule", [da.Sampled(da.FCOS(), 16), da.FSAF()], ids=["sampled", "ignoring"])
def test_class_weights_leave_out_the_same_priors(rule):
    plain, weighted = patch(tiny(), rule), patch(tiny(), rule)
    weighted.class_weights = torch.ones(CLASSES)
    totals = [total(model) for model in (plain, weighted) if torch.manual_seed(0)]
    assert totals[1] == pytest.approx(totals[0], rel=1e-5)


def test_a_model_without_args_gets_the_defaults():
    model = tiny()
    del model.args
    assert_same_step(tiny(), patch(model), make_batch())
    assert not hasattr(model, "args")


def test_a_criterion_keeps_its_schedule_and_a_new_one_is_patched():
    stock = tiny("end2end")
    stock.criterion = stock.init_criterion()
    stock.criterion.updates = 60
    stock.criterion.update()
    patched = patch(deepcopy(stock))
    train_side_by_side(stock, patched, steps=1)
    stock.criterion, patched.criterion = None, patched.init_criterion()
    train_side_by_side(stock, patched, steps=1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_under_autocast_the_loss_is_that_of_float32(dtype):
    model, batch = patch(tiny()), make_batch()
    preds = model(batch["img"])
    rounded = preds | {name: preds[name].to(dtype) for name in ("boxes", "scores")}
    with torch.autocast("cpu", dtype):
        loss, _ = model.loss(batch, rounded)
    expected, _ = tiny().loss(batch, rounded | {name: rounded[name].float() for name in ("boxes", "scores")})
    torch.testing.assert_close(loss, expected, rtol=1e-4, atol=1e-6)
    loss.sum().backward()
    assert gradients(model).isfinite().all()


@pytest.mark.parametrize("name", ["atss", "fcos", "yolox", "ota", "tood", "yolov6"])
def test_another_rule_is_used_with_its_warm_up(name):
    model, batch = patch(tiny(), name), make_batch()
    preds = model(batch["img"])
    found = set()
    with pytest.raises(RuntimeError, match="call set_epoch") if name in ("tood", "yolov6") else nullcontext():
        model.loss(batch, preds)
    for epoch in (0, 4):
        set_epoch(model, epoch)
        expected = library_loss("yolov8", name, batch, preds, epoch=epoch)
        loss, _ = model.loss(batch, preds)
        torch.testing.assert_close(loss.sum(), expected.total)
        found.add(loss.sum().item())
    assert len(found) == (2 if name in ("tood", "yolov6") else 1)
    assert total(tiny()) not in found


def test_each_head_has_its_own_rule():
    stock, first = tiny("end2end"), patch(tiny("end2end"), "atss")
    with pytest.warns(UserWarning, match="ATSS gives an object several positives"):
        second = patch(tiny("end2end"), one_to_one="atss")
    (loss, items), (first_loss, first_items), (_, second_items) = (m.loss(make_batch()) for m in (stock, first, second))
    assert not first_loss.allclose(loss)
    torch.testing.assert_close(first_items, items)  # The host reports the one-to-one head's.
    assert not second_items["box_loss"].allclose(items["box_loss"])


@pytest.mark.filterwarnings("error:detassign")
@pytest.mark.parametrize("name", ["yolov10", "yolo26"])
def test_a_models_name_for_the_second_head_means_that_heads_rule(name):
    short, full = (patch(tiny("end2end"), one_to_one=given) for given in (name, f"{name}_one2one"))
    assert total(short) == total(full)


def test_lost_objects_are_counted_by_size():
    model, batch = patch(tiny(), "fcos"), make_batch(counts=(2,))
    batch["bboxes"] = torch.tensor([[0.5, 0.5, 0.01, 0.01], [0.5, 0.5, 0.5, 0.5]])
    model.loss(batch)
    set_epoch(model, 1)
    assert str(lost_objects(model).history[-1]).endswith("under 16 px: 1 of 1, 32-96 px: 0 of 1")


def test_a_wrong_label_is_named():
    batch = make_batch()
    batch["cls"][3] = -1
    with pytest.raises(da.LabelError, match="image 2, object 3: label -1"):
        patch(tiny()).loss(batch)


def test_unpatch_leaves_nothing_behind():
    model, expected = tiny("end2end"), total(tiny("end2end"))
    names = set(vars(model))
    assert total(patch(patch(model, "fcos"), "atss")) == total(patch(tiny("end2end"), "atss")) != expected
    assert total(unpatch(unpatch(model))) == expected
    assert set(vars(model)) == names | {"criterion"}
    with pytest.raises(ValueError, match="not patched"):
        lost_objects(model)


def test_a_copy_is_patched_and_a_pickle_is_not():
    model = patch(tiny(), "atss")
    expected = total(model)
    copy = deepcopy(model)
    unpatch(model)
    assert total(copy) == expected
    with pytest.warns(UserWarning, match="patch it again"):
        saved = pickle.dumps(copy)
    assert b"detassign" not in saved
    loaded = pickle.loads(saved)
    assert total(loaded) == total(model)
    assert total(patch(loaded, "atss")) == expected


@pytest.mark.parametrize(
    ("head", "rules", "message"),
    [
        ("obb", {"assigner": "atss"}, "upright boxes"),
        ("obb26", {"one_to_one": da.EnsurePositives(da.get("yolov8"))}, "TaskAligned takes .* preset yolov8_obb"),
        ("segment26", {}, "masks"),
        ("pose26", {"assigner": "atss"}, "keypoints"),
        ("detect", {"assigner": "retinanet"}, "needs anchor boxes"),
        ("detect", {"assigner": "autoassign"}, "chooses no positives"),
        ("detect", {"assigner": da.TOOD(warmup=da.MaxIoU(), warmup_epochs=1)}, "needs anchor boxes"),
        ("detect", {"assigner": "ats"}, "Did you mean 'atss'"),
        ("detect", {"one_to_one": "atss"}, "one-to-one head"),
    ],
)
def test_what_cannot_be_served_is_refused_at_patch(head, rules, message):
    model = tiny(head)
    names = set(vars(model))
    with pytest.raises(ValueError, match=message):
        patch(model, **rules)
    assert set(vars(model)) == names


def test_other_models_are_refused():
    kinds = {"RT-DETR": tasks.RTDETRDetectionModel, "YOLOE": tasks.YOLOEModel, "Classif": tasks.ClassificationModel}
    for message, kind in kinds.items():
        model = tiny()
        model.__class__ = kind  # The real ones take seconds to build.
        with pytest.raises(ValueError, match=message):
            patch(model)
    with pytest.raises(TypeError, match="got str"):
        patch("yolo11n.yaml")
    with pytest.raises(TypeError, match="expected a rule"):
        patch(tiny(), TaskAlignedAssigner())


def test_a_loss_of_the_users_own_is_not_dropped():
    model = tiny()
    model.criterion = type("Own", (host_losses.v8DetectionLoss,), {})(model)
    with pytest.raises(ValueError, match="its loss is Own"):
        patch(model)
    model.criterion = None
    total(patch(model))
    model.criterion.bce = host_losses.FocalLoss()
    with pytest.raises(ValueError, match=r"criterion\.bce is not the stock one"):
        total(model)


@pytest.mark.parametrize(
    ("head", "part", "method"),
    [
        ("detect", "assigner", "iou_calculation"),
        ("detect", "bbox_loss", "forward"),
        ("obb", "", "calculate_angle_loss"),
    ],
)
def test_a_method_replaced_on_an_instance_is_not_dropped(head, part, method):
    model = tiny(head)
    model.criterion = model.init_criterion()
    setattr(getattr(model.criterion, part, model.criterion), method, lambda *_: 0)
    with pytest.raises(ValueError, match=f"criterion.{part or method} is not the stock one"):
        patch(model)


@pytest.mark.parametrize(("head", "name"), [("detect", "bbox_iou"), ("obb", "probiou")])
def test_an_edit_to_the_hosts_loss_is_not_dropped(head, name, monkeypatch):
    patch(tiny(head))
    overlap = getattr(host_losses, name)
    monkeypatch.setattr(host_losses, name, lambda *a, **k: overlap(*a, **k) ** 2)
    with pytest.raises(RuntimeError, match="its changes would go unused"):
        patch(tiny(head))


def test_the_comparison_with_the_host_is_not_upset_by_autocast(monkeypatch):
    model, batch = patch(tiny()), make_batch()
    preds = model(batch["img"])
    monkeypatch.setattr(ultralytics, "__version__", "8.4.998")
    with torch.autocast("cpu"):
        assert model.loss(batch, preds)[0].isfinite().all()


@pytest.mark.parametrize("version", ["8.3.100", "8.4.0", "8.5.0"])
def test_other_versions_are_refused(version, monkeypatch):
    monkeypatch.setattr(ultralytics, "__version__", version)
    with pytest.raises(RuntimeError, match=version):
        patch(tiny())


@pytest.mark.parametrize("head", ["detect", "end2end", "pose"])
def test_a_later_release_is_compared_first(head, monkeypatch):
    monkeypatch.setattr(ultralytics, "__version__", "8.4.999")
    patch(tiny(head))
    inside = TaskAlignedAssigner.select_candidates_in_gts

    def without_enlarging(self, points, boxes, mask):
        return inside(self, points, boxes, mask * 0)

    monkeypatch.setattr(TaskAlignedAssigner, "select_candidates_in_gts", without_enlarging)
    with pytest.raises(RuntimeError, match=r"8\.4\.999 differs"):
        patch(tiny(head))


def test_a_missing_host_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ultralytics", None)
    with pytest.raises(ImportError, match=r"pip install .*detassign\[ultralytics\]"):
        versions.check_host()


@pytest.mark.parametrize("head", ["detect", "end2end", "segment"])
@each_breaking_box
def test_boxes_that_break_peers(head, kind):
    def losses_with(box):
        batch = make_batch(size=(96, 96))
        batch["bboxes"][0] = as_center_and_size(box) / 96
        return patch(tiny(head)).loss(batch)[0].tolist()

    assert_copes(kind, losses_with)
