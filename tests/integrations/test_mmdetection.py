"""The MMDetection adapter, on the host's own configs with a tiny backbone."""

import copy
import pickle
import re
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch import nn

import detassign as da
from detassign.integrations.models import UnsupportedError
from tests.integrations.side_by_side import assert_copes, assert_same_training, each_breaking_box, random_boxes

pytest.importorskip("mmdet")
sys.modules.setdefault("mmcv._ext", mock.MagicMock())  # mmcv-lite lacks it.

# ruff: noqa: E402
import mmdet
from mmdet.models.utils import unpack_gt_instances
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import DetDataSample
from mmengine import Config, ConfigDict, DefaultScope
from mmengine.logging import MessageHub
from mmengine.model import BaseModule
from mmengine.runner import Runner
from mmengine.structures import InstanceData
from torchvision.ops import nms

from detassign.integrations.mmdetection import DetassignAssigner, DetassignHook, lost_objects, patch, unpatch

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore:torch.meshgrid", "ignore:DeprecationWarning", "ignore:To copy construct"
)
GUIDE = Path(__file__).parents[2] / "docs" / "hosts" / "mmdetection.md"
CONFIGS = Path(mmdet.__file__).parent / ".mim" / "configs"
FILES = {
    "retinanet": "_base_/models/retinanet_r50_fpn.py",
    "ssd": "_base_/models/ssd300.py",
    "faster_rcnn": "_base_/models/faster-rcnn_r50_fpn.py",
    "cascade_rcnn": "_base_/models/cascade-rcnn_r50_fpn.py",
    "atss": "atss/atss_r50_fpn_1x_coco.py",
    "gfl": "gfl/gfl_r50_fpn_1x_coco.py",
    "tood": "tood/tood_r50_fpn_1x_coco.py",
    "fcos": "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py",
    "yolox": "yolox/yolox_s_8xb8-300e_coco.py",
    "rtmdet": "rtmdet/rtmdet_l_8xb32-300e_coco.py",
    "yolof": "yolof/yolof_r50-c5_8xb8-1x_coco.py",
    "paa": "paa/paa_r50_fpn_1x_coco.py",
    "detr": "detr/detr_r50_8xb2-150e_coco.py",
    "fsaf": "fsaf/fsaf_r50_fpn_1x_coco.py",
}
CLASSES, WIDTH = 3, 32
SIZES = [(128, 160), (64, 96), (96, 128)]
PADDED = (128, 160)
_configs = {}


@MODELS.register_module(force=True)
class TinyPyramid(BaseModule):
    def __init__(self, strides):
        super().__init__()
        self.strides, self.mix = strides, nn.Conv2d(3, WIDTH, 3, padding=1)

    def forward(self, images):
        pooled = (nn.functional.max_pool2d(images, stride, ceil_mode=True) - images.mean() for stride in self.strides)
        return tuple(self.mix(level) for level in pooled)


@pytest.fixture(autouse=True)
def host(monkeypatch):
    """Stands in for the compiled operators that whole detectors call, and leaves no epoch behind."""
    operators = SimpleNamespace(nms=lambda boxes, scores, iou_threshold, offset: nms(boxes, scores, iou_threshold))
    monkeypatch.setattr(sys.modules["mmcv.ops.nms"], "ext_module", operators)
    monkeypatch.setattr("mmdet.models.dense_heads.tood_head.TOODHead.deform_sampling", lambda _, boxes, offset: boxes)
    # YOLOF's distances tie exactly, and topk leaves their order open. Here the first anchor wins, as in the rule.
    stable = SimpleNamespace(
        **vars(torch) | {"topk": lambda costs, k, **_: (None, costs.argsort(dim=0, stable=True)[:k])}
    )
    monkeypatch.setattr("mmdet.models.task_modules.assigners.uniform_assigner.torch", stable)
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope("mmdet"):
        yield
    MessageHub.get_current_instance().pop_info("epoch")


def shrunk(value):
    if isinstance(value, list):
        return [shrunk(item) for item in value]
    if not isinstance(value, dict):
        return value
    small = {"num_classes": CLASSES, "stacked_convs": 1, "fc_out_channels": 16, "nms_pre": 100, "max_per_img": 40}
    small |= dict.fromkeys(("in_channels", "feat_channels", "out_channels", "embed_dims"), WIDTH)
    small |= {"num": 32, "num_layers": 2, "num_queries": 12, "feedforward_channels": 8, "num_feats": WIDTH // 2}
    changed = ConfigDict({name: small.get(name, shrunk(item)) for name, item in value.items()})
    if changed.get("type") == "RoIAlign":
        changed.use_torchvision = True
    if changed.get("type") == "SyncBN":
        changed.type = "BN"
    return changed


def config(name):
    if name not in _configs:
        _configs[name] = Config.fromfile(CONFIGS / FILES[name]).model
    model = shrunk(_configs[name])
    head = model.get("rpn_head") or model.bbox_head
    strides = head.get("strides") or head.get("anchor_generator", {"strides": [32]})["strides"]
    model.update(neck=None, data_preprocessor=None)
    model.backbone = ConfigDict(type="TinyPyramid", strides=strides)
    if name == "detr":
        head.embed_dims = WIDTH
    if name == "ssd":
        head.update(in_channels=[WIDTH] * len(strides), stacked_convs=0)
    return model


def build(model):
    built = MODELS.build(config(model) if isinstance(model, str) else model)
    head = getattr(built, "rpn_head", None) or built.bbox_head
    if hasattr(head, "rtm_reg"):
        for layer in head.rtm_reg:
            nn.init.constant_(layer.bias, 1)
    return built.train()


def batch(step=0, counts=(5, 0, 3), sizes=SIZES, regions=False):
    generator = torch.Generator().manual_seed(step)
    samples = []
    for count, size in zip(counts, sizes, strict=False):
        sample = DetDataSample(metainfo={"img_shape": size, "pad_shape": size, "batch_input_shape": PADDED})
        labels = torch.randint(CLASSES, (count,), generator=generator)
        sample.gt_instances = InstanceData(bboxes=random_boxes(count, *size, generator), labels=labels)
        if regions:
            sample.ignored_instances = InstanceData(bboxes=torch.tensor([[0.0, 0, 90, 70]]))
        samples.append(sample)
    return torch.randn(len(samples), 3, *PADDED, generator=generator), samples


def terms(model, inputs):
    given = model(*inputs, mode="loss")
    return {name: sum(value) if isinstance(value, list) else value for name, value in given.items() if "loss" in name}


def losses(model, inputs=None):
    torch.manual_seed(0)
    return {name: value.item() for name, value in terms(model, inputs or batch()).items()}


def step_of(model, step, **settings):
    """TOOD's warm-up ends after the first step. Only the last batch has no padding."""
    MessageHub.get_current_instance().update_info("epoch", 3 + step)
    return terms(model, batch(step, sizes=SIZES if step < 2 else [PADDED] * 3, **settings))


def renamed(value):
    """The config with detassign's twin in place of each assigner."""
    if isinstance(value, list):
        return [renamed(item) for item in value]
    if isinstance(value, dict):
        return ConfigDict({name: renamed(item) for name, item in value.items()})
    return f"Detassign{value}" if isinstance(value, str) and value.endswith("Assigner") else value


SERVED = ["retinanet", "ssd", "faster_rcnn", "cascade_rcnn", "atss", "gfl", "tood", "fcos", "yolox", "rtmdet", "yolof"]


@pytest.mark.parametrize("name", SERVED)
def test_patched_training_equals_the_stock_one(name):
    stock = build(name)
    patched = patch(copy.deepcopy(stock))
    assert_same_training(stock, patched, step_of)
    assert [sum(epoch.objects.values()) for epoch in lost_objects(patched.eval()).history] == [8, 8, 8]


@pytest.mark.parametrize(
    "name", ["retinanet", "faster_rcnn", "atss", "gfl", "tood", "yolox", "rtmdet", "yolof", "detr"]
)
def test_training_by_config_equals_the_stock_one(name):
    stock, ours = build(name), build(renamed(config(name)))
    ours.load_state_dict(stock.state_dict())
    assert isinstance((getattr(ours, "rpn_head", None) or ours.bbox_head).assigner, DetassignAssigner)
    with da.backend("reference"):
        assert_same_training(stock, ours, step_of, steps=2)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("retinanet", {"train_cfg": {"allowed_border": 8, "assigner": {"ignore_iof_thr": 0.5}}}),
        ("retinanet", {"train_cfg": {"assigner": {"ignore_iof_thr": 0.2, "ignore_wrt_candidates": False}}}),
        ("retinanet", {"train_cfg": {"assigner": {"ignore_iof_thr": 0.5, "neg_iou_thr": (0.1, 0.3)}}}),
        ("atss", {"train_cfg": {"assigner": {"ignore_iof_thr": 0.6, "topk": 5}}}),
    ],
)
def test_an_assigners_settings_and_regions_are_followed(name, settings):
    changed = Config(config(name))
    changed.merge_from_dict(settings)
    stock, inputs = build(changed._cfg_dict), batch(regions=True)
    with da.backend("reference"):
        assert losses(patch(copy.deepcopy(stock)), inputs) == pytest.approx(losses(stock, inputs), rel=1e-5)


@pytest.mark.parametrize("focal", [False, True])
def test_patched_detr_training_equals_the_stock_one(focal):
    changed = config("detr")
    if focal:  # As DETR's descendants have it.
        changed.bbox_head.loss_cls = ConfigDict(type="FocalLoss", use_sigmoid=True)
        changed.train_cfg.assigner.match_costs[0] = ConfigDict(type="FocalLossCost", weight=2.0)
    stock = build(changed)
    patched = patch(copy.deepcopy(stock))
    with da.backend("reference"):
        assert_same_training(stock, patched, partial(step_of, regions=True), steps=2)
    assert isinstance(patched.bbox_head.assigner.choice.rule, da.Hungarian)


def test_patched_paa_training_equals_the_stock_one(monkeypatch):
    """The host fits in float32, where rounding decides a lone sample's variance. Here it is given float64."""
    mixture = pytest.importorskip("sklearn.mixture").GaussianMixture
    fit = mixture.fit
    monkeypatch.setattr(mixture, "fit", lambda self, samples: fit(self, samples.astype("float64")))
    stock = build("paa")
    with da.backend("reference"):
        assert_same_training(stock, patch(copy.deepcopy(stock)), step_of)


def test_fcos_with_center_sampling():
    changed = config("fcos")
    changed.bbox_head.update(center_sampling=True, norm_on_bbox=True, loss_bbox={"type": "GIoULoss"})
    stock = build(changed)
    with da.backend("reference"):
        assert losses(patch(copy.deepcopy(stock))) == pytest.approx(losses(stock), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("retinanet", "atss"),
        ("retinanet", "fcos"),
        ("atss", "fcos"),
        ("gfl", "retinanet"),
        ("tood", "simota"),
        ("yolox", "yolov8"),
        ("rtmdet", "simota"),
    ],
)
def test_another_rule_is_the_same_by_patch_and_by_config(name, rule):
    MessageHub.get_current_instance().update_info("epoch", 9)
    stock, named = build(name), config(name)
    named.train_cfg.assigner = ConfigDict(type="DetassignAssigner", method=rule)
    named = build(named)
    named.load_state_dict(stock.state_dict())
    inputs = batch(sizes=[PADDED] * 3)
    with da.backend("reference"):
        wanted = losses(named, inputs)
        assert wanted != pytest.approx(losses(stock, inputs), rel=1e-3)
        assert losses(patch(stock, rule), inputs) == pytest.approx(wanted, rel=1e-5)
        assert losses(patch(named), inputs) == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("name", ["yolox", "rtmdet"])
@pytest.mark.parametrize("rule", ["retinanet", "paa"])
def test_a_named_rule_for_anchors_is_refused_on_points(name, rule):
    named = config(name)
    named.train_cfg.assigner = ConfigDict(type="DetassignAssigner", method=rule)
    model = build(named)
    for use in (losses, patch):
        with pytest.raises(UnsupportedError, match="needs anchor boxes"):
            use(model)


def test_the_hook_says_how_a_rule_is_written():
    with pytest.raises(ValueError, match=r"expected a name, or dict\(method="):
        DetassignHook(assigner={"type": "ATSSAssigner"})


def test_a_rule_around_another_is_kept():
    images, samples = batch(counts=(1,))
    samples[0].gt_instances.bboxes = torch.tensor([[9.0, 9, 13, 13]])
    with da.backend("reference"):
        for rule, lost in (("atss", 1), (da.EnsurePositives(da.get("atss")), 0)):
            model = patch(build("retinanet"), rule)
            losses(model, (images, samples))
            assert sum(lost_objects(model).end_epoch().lost.values()) == lost


def test_fcos_takes_atss():
    stock = build("fcos")
    with da.backend("reference"):
        ours = losses(patch(copy.deepcopy(stock), "atss"))
    assert ours != pytest.approx(losses(stock), rel=1e-3)
    assert all(0 < value < 100 for value in ours.values())


@pytest.mark.parametrize("name", ["retinanet", "fcos", "faster_rcnn"])
def test_copies_stay_patched_and_unpatch_leaves_nothing(name):
    model = build(name)
    before = losses(model), [set(vars(part)) for part in model.modules()], list(model.state_dict())
    with da.backend("reference"):
        wanted = losses(patch(model, "atss"))
        copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
        assert list(model.state_dict()) == before[2]
        assert (losses(unpatch(model)), [set(vars(part)) for part in model.modules()]) == before[:2]
        assert [losses(other) for other in copies] == [wanted] * 2


@pytest.mark.filterwarnings("error:detassign")
@pytest.mark.parametrize("name", ["retinanet", "fcos", "yolox", "detr"])
def test_the_models_own_rule_disregards_regions_as_the_stock_one_does(name):
    stock, inputs = build(name), batch(regions=True)
    assert losses(stock, inputs) == losses(stock)
    with da.backend("reference"):
        assert losses(patch(copy.deepcopy(stock)), inputs) == pytest.approx(losses(stock), rel=1e-5)


def test_a_named_rule_honours_regions():
    with da.backend("reference"):
        named = patch(build("retinanet"), "retinanet")
        assert losses(named, batch(regions=True)) != losses(named)


@pytest.mark.parametrize("counts", [(5, 0, 3), (0, 0, 0)])
@pytest.mark.parametrize(("name", "output"), [("fcos", 0), ("yolox", 2)])
def test_a_named_rule_takes_regions_out_of_a_loss_that_has_no_weights(name, output, counts):
    """FCOS teaches the background through its classes, and YOLOX through its objectness."""
    model, (images, plain) = patch(build(name), name), batch(counts=counts)
    head, marked = model.bbox_head, batch(counts=counts, regions=True)[1]
    outputs = head(model.extract_feat(images))

    def gradients(samples):
        instances, regions, metas = unpack_gt_instances(samples)
        with da.backend("reference"):
            total = sum(head.loss_by_feat(*outputs, instances, metas, regions).values())
        return [level[:, 0].flatten(1) for level in torch.autograd.grad(total, outputs[output])]

    for stride, without, ignoring in zip(head.strides, gradients(plain), gradients(marked), strict=True):
        rows, columns = (torch.arange(0, side, stride) + stride / 2 for side in PADDED)
        inside = ((rows < 70)[:, None] & (columns < 90)).flatten()
        assert without.all()
        assert not ignoring[1, inside].any()  # This image has no objects.
        assert ignoring[without < 0].equal(without[without < 0])  # Positives stay.
        assert ignoring[:, ~inside].equal(without[:, ~inside])


def test_a_named_rule_ignores_detrs_spare_queries_in_a_region():
    changed = config("detr")
    changed.bbox_head.loss_cls = ConfigDict(type="FocalLoss", use_sigmoid=True)
    model, (images, samples), weights = patch(build(changed), "hungarian"), batch(), []
    samples[2].ignored_instances = InstanceData(bboxes=torch.tensor([[0.0, 0, 160, 128]]))
    model.bbox_head.loss_cls.register_forward_pre_hook(lambda _, args: weights.append(args[2].view(3, -1).sum(1)))
    with da.backend("reference"):
        losses(model, (images, samples))
        losses(model)
    assert torch.stack(weights).tolist() == [[12, 12, 3]] * 2 + [[12, 12, 12]] * 2  # Two decoder layers.


@pytest.mark.filterwarnings("error:detassign")
def test_a_named_assigner_under_yolox_needs_the_hook_for_regions():
    changed = config("yolox")
    changed.train_cfg.assigner = ConfigDict(type="DetassignAssigner", method="yolox")
    model, inputs = build(changed), batch(regions=True)
    with da.backend("reference"):
        with pytest.warns(UserWarning, match="add DetassignHook"):
            alone = losses(model, inputs)
        assert losses(patch(model), inputs)["loss_obj"] < alone["loss_obj"]


def test_a_warm_up_that_would_never_end_is_refused(monkeypatch):
    monkeypatch.setitem(MessageHub.get_current_instance().runtime_info, "max_epochs", 1)
    with da.backend("reference"), pytest.raises(UnsupportedError, match="warmup_epochs=0"):
        losses(patch(build("rtmdet"), "tood"))


@pytest.mark.parametrize("hooks", [[], [{"type": "DetassignHook"}]])
def test_a_warm_up_follows_the_runner_and_is_refused_without_an_epoch(hooks, tmp_path, monkeypatch):
    monkeypatch.setattr("mmengine.model.utils.mmcv_full_available", lambda: False)
    changed = config("yolox")
    changed.train_cfg.assigner = ConfigDict(type="DetassignAssigner", method="tood", warmup_epochs=1)
    with da.backend("reference"), pytest.raises(RuntimeError, match=r"has a warm-up.*set_epoch"):
        losses(patch(build(changed)) if hooks else build(changed))
    runner = Runner(
        build(changed),
        work_dir=tmp_path,
        train_dataloader=torch.utils.data.DataLoader([0], collate_fn=lambda _: batch(counts=(2,))),
        train_cfg={"by_epoch": True, "max_epochs": 2},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 1e-4}},
        default_hooks={"checkpoint": None},
        custom_hooks=hooks,
        default_scope="mmdet",
        experiment_name=tmp_path.name,  # A runner of the same name and second would share its state.
    )
    watching = mock.patch.object(da.TOOD, "assign", autospec=True, side_effect=da.TOOD.assign)
    with da.backend("reference"), watching as assign:
        runner.train()
    steps = [call for call in assign.call_args_list if len(call.args[1].objects) == 2]  # Trials have one object.
    assert [call.args[-1] for call in steps] == [0, 1]


def test_a_softmax_cost_on_a_sigmoid_head_is_refused():
    changed = config("detr")
    changed.bbox_head.loss_cls = ConfigDict(type="FocalLoss", use_sigmoid=True)
    with pytest.raises(UnsupportedError, match="background column"):
        patch(build(changed))


def test_the_highest_ious_are_there_for_samplers():
    generator = torch.Generator().manual_seed(0)
    objects = InstanceData(bboxes=random_boxes(4, 99, 99, generator), labels=torch.arange(4))
    proposals = InstanceData(priors=random_boxes(50, 99, 99, generator))
    results = []
    for name in ("MaxIoUAssigner", "DetassignMaxIoUAssigner"):
        assigner = TASK_UTILS.build({"type": name, "pos_iou_thr": 0.5, "neg_iou_thr": 0.5})
        result = assigner.assign(proposals, objects)
        result.add_gt_(objects.labels)
        results.append((result.gt_inds, result.labels, result.max_overlaps, result.num_gts))
    torch.testing.assert_close(*results)
    with pytest.raises(UnsupportedError, match="Dynamic R-CNN"):
        assigner.pos_iou_thr = 0.6
    with pytest.raises(ValueError, match="like proposals"):
        DetassignAssigner("atss").assign(proposals, objects)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("fsaf", {}, "FSAFHead makes its targets in its own way"),
        ("retinanet", {"assigner": "simota"}, "reads predictions"),
        ("retinanet", {"assigner": "freeanchor"}, "makes bags"),
        ("retinanet", {"roi_assigner": "roi"}, "no RoI head"),
        ("atss", {"assigner": "retinanet"}, "centerness"),
        ("yolox", {"assigner": "retinanet"}, "needs anchor boxes"),
        ("detr", {"assigner": "atss"}, "needs a Hungarian"),
        ("faster_rcnn", {"roi_assigner": "fcos"}, "StandardRoIHead cannot"),
    ],
)
def test_refusals_leave_the_model_alone(name, settings, message):
    model = build(name)
    before = [dict(vars(part)) for part in model.modules()]
    with pytest.raises(UnsupportedError, match=message):
        patch(model, **settings)
    assert [dict(vars(part)) for part in model.modules()] == before


def test_the_short_name_is_the_same_adapter():
    from detassign.integrations import mmdet as short

    assert short.patch is patch


def test_an_unknown_assigner_is_refused():
    model = build("retinanet")
    model.bbox_head.assigner = TASK_UTILS.build(
        {"type": "ApproxMaxIoUAssigner", "pos_iou_thr": 0.5, "neg_iou_thr": 0.4}
    )
    with pytest.raises(UnsupportedError, match="no rule for ApproxMaxIoUAssigner"):
        patch(model)


def test_the_guides_configs_train_under_a_runner(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("mmengine.model.utils.mmcv_full_available", lambda: False)  # It would inspect the mock.
    blocks = re.findall(r"(?ms)^```py\n(.*?)^```", GUIDE.read_text(encoding="utf-8"))
    hook, twin, named, script = blocks
    settings = Config.fromstring(hook, ".py")
    images, samples = batch()
    runner = Runner(
        build("retinanet"),
        work_dir=tmp_path,
        train_dataloader=torch.utils.data.DataLoader([0], collate_fn=lambda _: (images, samples)),
        train_cfg={"by_epoch": True, "max_epochs": 2},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 1e-4}},
        default_hooks={"checkpoint": None},
        custom_hooks=settings.custom_hooks,
        default_scope="mmdet",
    )
    with da.backend("reference"):
        model = runner.train()
    assert isinstance(model.bbox_head.assigner.choice.rule, da.ATSS)
    assert [epoch.epoch for epoch in lost_objects(model).history] == [0, 1]
    assert capsys.readouterr().out.count("of 8 objects") == 2

    for block, kind in ((twin, da.MaxIoU), (named, da.ATSS)):
        merged = Config({"model": config("retinanet")})
        merged.merge_from_dict({"model": Config.fromstring(block, ".py").model})
        assert isinstance(build(merged.model).bbox_head.assigner.choice.rule, kind)
    exec(script, {"model": build("retinanet")})


@pytest.mark.parametrize("name", ["retinanet", "atss", "fcos", "yolox", "rtmdet"])
@each_breaking_box
def test_boxes_that_break_peers(name, kind):
    def losses_with(box):
        images, samples = batch()
        samples[0].gt_instances.bboxes[0] = box
        return losses(patch(build(name)), (images, samples)).values()

    assert_copes(kind, losses_with)
