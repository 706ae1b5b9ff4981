"""The torchvision adapter, on real detectors with a tiny backbone."""

import copy
import pickle
from collections import OrderedDict

import pytest
import torch
from torch import nn

import detassign as da
from detassign.integrations.models import UnsupportedError
from tests.integrations.side_by_side import assert_copes, assert_same_training, each_breaking_box, random_boxes

pytest.importorskip("torchvision")

from torchvision.models import detection
from torchvision.models.detection import _utils, faster_rcnn, keypoint_rcnn, mask_rcnn, ssdlite
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.ops import MultiScaleRoIAlign
from torchvision.ops import boxes as box_ops

from detassign.integrations.torchvision import lost_objects, patch, set_epoch, unpatch

CLASSES, WIDTH = 4, 32
SIZE = {"min_size": 96, "max_size": 128}


class Backbone(nn.Module):
    """Its last stride does not divide the image, so torchvision derives one for each axis."""

    out_channels = WIDTH

    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList([nn.Conv2d(3, WIDTH, 8, 8), *(nn.Conv2d(WIDTH, WIDTH, 3, s, 1) for s in (2, 4))])

    def forward(self, x):
        features = OrderedDict()
        for number, stage in enumerate(self.stages):
            features[str(number)] = x = stage(x).tanh()
        return features


def anchors():
    return AnchorGenerator(((16, 24), (32, 48), (64, 96)), ((0.5, 1.0, 2.0),) * 3)


def retinanet(loss="l1", **settings):
    model = detection.RetinaNet(Backbone(), CLASSES, anchor_generator=anchors(), **SIZE, **settings)
    model.head.regression_head._loss_type = loss
    return model


def retinanet_changed():
    model = retinanet("smooth_l1", fg_iou_thresh=0.6, bg_iou_thresh=0.3)
    model.head.regression_head.box_coder = _utils.BoxCoder((10, 10, 5, 5))
    return model


def fcos(**settings):
    generator = AnchorGenerator(((8,), (16,), (64,)), ((1.0,),) * 3)
    model = detection.FCOS(Backbone(), CLASSES, anchor_generator=generator, **SIZE, **settings)
    nn.init.constant_(model.head.regression_head.bbox_reg.bias, 1)  # Out of the ReLU's dead half.
    return model


def ssd(**settings):
    backbone = Backbone()
    backbone.out_channels = [WIDTH] * 3
    return detection.ssd.SSD(backbone, DefaultBoxGenerator([[2]] * 3), (96, 96), CLASSES, **settings)


def ssd_lite():
    return ssd(head=ssdlite.SSDLiteHead([WIDTH] * 3, [4] * 3, CLASSES, nn.BatchNorm2d), iou_thresh=0.4)


def pool():
    return MultiScaleRoIAlign(["0"], 2, 1)


def rcnn(kind=detection.FasterRCNN, **settings):
    return kind(
        Backbone(),
        rpn_anchor_generator=anchors(),
        rpn_post_nms_top_n_train=60,
        rpn_batch_size_per_image=32,
        box_batch_size_per_image=16,
        box_roi_pool=pool(),
        box_head=faster_rcnn.TwoMLPHead(4 * WIDTH, 16),
        box_predictor=faster_rcnn.FastRCNNPredictor(16, CLASSES),
        **SIZE,
        **settings,
    )


def masks():
    predictor = mask_rcnn.MaskRCNNPredictor(WIDTH, 8, CLASSES)
    parts = {"mask_roi_pool": pool(), "mask_head": nn.Identity(), "mask_predictor": predictor}
    return rcnn(detection.MaskRCNN, **parts, box_fg_iou_thresh=0.6, box_bg_iou_thresh=0.4)


def keypoints():
    predictor = keypoint_rcnn.KeypointRCNNPredictor(WIDTH, 1)
    parts = {"keypoint_roi_pool": pool(), "keypoint_head": nn.Identity(), "keypoint_predictor": predictor}
    return rcnn(detection.KeypointRCNN, **parts)


MODELS = {
    "retinanet": retinanet,
    "retinanet_v2": lambda: retinanet("giou"),
    "retinanet_diou": lambda: retinanet("diou"),
    "retinanet_ciou": lambda: retinanet("ciou"),
    "retinanet_changed": retinanet_changed,
    "fcos": fcos,
    "fcos_radius": lambda: fcos(center_sampling_radius=2.5),
    "ssd": ssd,
    "ssdlite": ssd_lite,
    "faster_rcnn": rcnn,
    "mask_rcnn": masks,
    "keypoint_rcnn": keypoints,
}
each_family = pytest.mark.parametrize("make", [retinanet, fcos, ssd, rcnn])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def batch(step=0, counts=(5, 0, 3)):
    generator = torch.Generator().manual_seed(step)
    images, targets = [], []
    for count, (height, width) in zip(counts, [(80, 100), (96, 96), (90, 120)], strict=False):
        boxes = random_boxes(count, height, width, generator)
        images.append(torch.rand(3, height, width, generator=generator))
        targets.append(
            {
                "boxes": boxes,
                "labels": torch.randint(1, CLASSES, (count,), generator=generator),
                "masks": torch.randint(2, (count, height, width), generator=generator, dtype=torch.uint8),
                "keypoints": torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, torch.ones(count, 1)], 1)[:, None],
            }
        )
    return images, targets


def losses(model, inputs=None):
    torch.manual_seed(0)
    return {name: value.item() for name, value in model(*(inputs or batch())).items()}


@pytest.mark.parametrize("name", MODELS)
def test_training_equals_the_stock_one(name):
    stock = MODELS[name]()
    assert_same_training(stock, patch(copy.deepcopy(stock)), lambda model, step: model(*batch(step)))


@each_family
def test_no_iou_matrix_is_built(make, monkeypatch):
    model = patch(make())
    monkeypatch.setattr(box_ops, "_box_inter_union", None)
    model(*batch())


@each_family
def test_a_batch_without_objects(make):
    stock, inputs = make(), batch(counts=(0, 0))
    assert losses(patch(copy.deepcopy(stock)), inputs) == pytest.approx(losses(stock, inputs), rel=1e-4)
    plain = losses(patch(stock), inputs)
    inputs[1][0]["labels"] = torch.tensor([0])  # A dummy, as some loaders give an empty image.
    assert losses(stock, inputs) == pytest.approx(plain)


@each_family
@da.backend("reference")
def test_copies_stay_patched_and_unpatch_leaves_nothing(make):
    model = make()
    before = [set(vars(part)) for part in model.modules()], list(model.state_dict()), losses(model)
    wanted = losses(patch(model, "atss"))
    assert wanted != pytest.approx(before[2], rel=1e-3)
    assert list(model.state_dict()) == before[1]
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    unpatch(model)
    assert ([set(vars(part)) for part in model.modules()], list(model.state_dict()), losses(model)) == before
    for other in copies:
        assert losses(other) == wanted
        assert losses(unpatch(other)) == before[2]


@each_family
def test_inference_is_unchanged(make):
    model, (images, _) = make().eval(), batch(counts=(1,))
    torch.testing.assert_close(patch(copy.deepcopy(model))(images), model(images))


@each_family
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_scripting_is_refused(make):
    # The latest PyTorch has no TorchScript. In the others, this is the first thing that it calls.
    script = getattr(torch.jit, "script", lambda model: model.__prepare_scriptable__())
    with pytest.raises(UnsupportedError, match="unpatch"):
        script(patch(make()))


def test_a_wrapped_model_is_patched_inside():
    model = retinanet()
    wrapped = nn.DataParallel(model)
    assert lost_objects(patch(wrapped)) is lost_objects(model)
    unpatch(wrapped)
    with pytest.raises(ValueError, match="not patched"):
        lost_objects(model)


def test_anchors_are_a_grid_where_they_equal_one():
    for make, kind in ((retinanet, da.Grid), (ssd, da.Priors)):
        model = patch(make())
        images, _ = model.transform(batch()[0])
        made = model.anchor_generator(images, list(model.backbone(images.tensors).values()))
        assert isinstance(made.priors, kind)
        assert made.priors.boxes().equal(made[0])


def inputs_of_the_loss(model):
    images, targets = model.transform(*batch())
    features = list(model.backbone(images.tensors).values())
    return targets, model.head(features), model.anchor_generator(images, features), features


@pytest.mark.parametrize(("make", "scale"), [(retinanet, 1), (fcos, 8)])
def test_atss_gives_the_hosts_loss_of_its_matches(make, scale):
    model = patch(make(), "atss")
    targets, outputs, made, _ = inputs_of_the_loss(model)
    center, half = (made[0][:, :2] + made[0][:, 2:]) / 2, (made[0][:, 2:] - made[0][:, :2]) / 2 * scale
    priors = da.Priors(torch.cat([center - half, center + half], 1), made.priors.counts)
    each_image = (da.Objects.from_list([target["boxes"]], [target["labels"]]) for target in targets)
    with da.backend("reference"):
        matched = [da.get("atss")(priors, objects).matched[0].long() for objects in each_image]
    wanted = model.head.compute_loss(targets, outputs, made, matched)
    assert losses(model) == pytest.approx({name: value.item() for name, value in wanted.items()}, rel=1e-4)


@pytest.mark.parametrize("make", [retinanet, fcos])
@pytest.mark.parametrize("rule", ["retinanet", "fcos", "simota", "yolov8"])
def test_other_rules_train(make, rule):
    model = patch(make(), rule)
    with da.backend("reference"):
        terms = model(*batch())
        sum(terms.values()).backward()
    assert terms["bbox_regression"] > 0
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("make", [retinanet, fcos])
def test_the_loss_takes_anchors_made_elsewhere(make):
    model = make()
    *arguments, features = inputs_of_the_loss(model)
    arguments += [[level[0, 0].numel() for level in features]] if make is fcos else []
    wanted = model.compute_loss(*arguments)
    with da.backend("reference"):
        torch.testing.assert_close(patch(model).compute_loss(*arguments), wanted)


def test_autocast_keeps_exact_anchors():
    model = patch(retinanet())
    wanted = losses(model)
    with torch.autocast("cpu", torch.bfloat16), da.backend("reference"):
        assert losses(patch(model)) == pytest.approx(wanted, rel=0.02)


@each_family
def test_crowds_and_ignore_boxes_are_ignore_regions(make):
    model, (images, (target,)) = patch(make()), batch(counts=(3,))
    region = torch.tensor([[0.0, 0, 90, 70]])
    with_row = {"boxes": torch.cat([target["boxes"], region]), "labels": torch.tensor([*target["labels"], 1])}
    with da.backend("reference"):
        plain = losses(model, (images, [target]))
        assert losses(model, (images, [target | {"iscrowd": torch.zeros(5)}])) == plain
        ignoring = losses(model, (images, [target | {"ignore_boxes": region}]))
        assert ignoring != plain
        assert losses(model, (images, [target | {"iscrowd": None, "ignore_boxes": None}])) == plain
        assert losses(model, (images, [target | {"ignore_boxes": [[0, 0, 90, 70]]}])) == ignoring
        with pytest.raises(ValueError, match=r"image 0 has ignore_boxes of shape \[4, 5\]"):
            model(images, [target | {"ignore_boxes": torch.ones(4, 5)}])
        assert losses(model, (images, [with_row | {"iscrowd": torch.tensor([0, 0, 0, 1])}])) == ignoring
        with pytest.raises(ValueError, match="3 boxes and 2 iscrowd"):
            model(images, [target | {"iscrowd": torch.ones(2)}])


def test_the_second_stage_ignores_proposals_in_a_crowd():
    boxes = torch.tensor([[0.0, 0, 20, 20], [40, 40, 90, 90]])
    target = {"boxes": boxes, "labels": torch.tensor([2, 1]), "iscrowd": torch.tensor([0, 1])}
    proposals = torch.tensor([[50.0, 50, 60, 60], [0, 50, 20, 70]])
    with da.backend("reference"):
        kept, _, labels, _ = patch(rcnn()).roi_heads.select_training_samples([proposals], [target])
    assert kept[0].tolist() == [[0, 50, 20, 70], [0, 0, 20, 20]]
    assert labels[0].tolist() == [0, 2]


def test_a_patch_is_found_inside_a_wrapper_and_is_not_removed_in_part():
    student, teacher = patch(rcnn()), rcnn()
    both = nn.ModuleList([student, teacher])
    assert lost_objects(both) is lost_objects(student)
    with pytest.raises(ValueError, match="patched as one part of a FasterRCNN"):
        unpatch(student.rpn)
    patch(teacher)
    with pytest.raises(ValueError, match="2 parts that were patched apart"):
        set_epoch(both, 0)
    with pytest.raises(ValueError, match="is not patched"):
        lost_objects(unpatch(both))


def test_a_step_notices_a_part_that_was_replaced():
    model = patch(rcnn(), "atss")
    wanted = losses(model)
    model.roi_heads = copy.deepcopy(model.roi_heads)
    with pytest.raises(RuntimeError, match="RoIHeads was replaced after patch"):
        losses(model)
    assert losses(patch(model, "atss")) == wanted


def test_a_step_notices_a_new_head_with_its_own_loss():
    model = patch(retinanet())
    stock = type(model.head.classification_head)
    model.head.classification_head = stock(WIDTH, 6, CLASSES + 1)
    assert losses(model)["classification"] > 0
    model.head.classification_head = type("Own", (stock,), {"compute_loss": lambda *_: 0})(WIDTH, 6, CLASSES)
    with pytest.raises(UnsupportedError, match="Own has its own compute_loss"):
        losses(model)


def test_the_second_stage_takes_its_own_rule():
    stock = rcnn(box_fg_iou_thresh=0.3, box_bg_iou_thresh=0.3)
    model = copy.deepcopy(stock)
    model.roi_heads.proposal_matcher = _utils.Matcher(0.5, 0.5)
    patch(model, roi_assigner=da.get("roi", positive_iou=0.3, negative_iou=0.3))
    assert losses(model) == pytest.approx(losses(stock))


@pytest.mark.parametrize("make", [retinanet, fcos, rcnn])
def test_a_rule_around_another_is_kept(make):
    targets = [{"boxes": torch.tensor([[9.0, 9, 13, 13]]), "labels": torch.tensor([1])}]
    with da.backend("reference"):
        for rule, lost in (("atss", 1), (da.EnsurePositives(da.get("atss")), 0)):
            model = patch(make(), rule)
            model([torch.rand(3, 96, 128)], targets)
            assert sum(lost_objects(model).end_epoch().lost.values()) == lost


def test_lost_objects_are_shown_once_an_epoch(capsys):
    model = patch(fcos())
    images = [torch.rand(3, 96, 128)]
    targets = [{"boxes": torch.tensor([[9.0, 9, 13, 13], [40, 40, 80, 80]]), "labels": torch.tensor([1, 2])}]
    for _ in range(2):
        model.train()(images, targets)
    with torch.no_grad():
        model(images, targets)
    assert not capsys.readouterr().out
    model.eval().eval()
    assert capsys.readouterr().out.count("2 of 4 objects") == 1
    model.train()
    for _ in range(3):
        model(images, targets)
    model.train()
    assert [epoch.lost["under 16 px"] for epoch in lost_objects(model).history] == [2, 3]


def test_a_warm_up_follows_the_epoch():
    model = patch(retinanet(), "tood")
    with da.backend("reference"):
        with pytest.raises(RuntimeError, match=r"call set_epoch\(model, epoch\)"):
            model(*batch())
        with torch.no_grad():  # An evaluation is past the warm-up.
            later = losses(model)
        set_epoch(model, 0)
        assert losses(model) == losses(patch(copy.deepcopy(model), "atss")) != later
        set_epoch(model, 4)
        assert losses(model) == later


def test_ssd_refuses_a_box_of_background():
    images, (target,) = batch(counts=(2,))
    with pytest.raises(da.LabelError, match="label 0 is the background"):
        patch(ssd())(images, [target | {"labels": torch.tensor([1, 0])}])


class OwnLoss(detection.RetinaNet):
    def compute_loss(self, targets, head_outputs, anchors):
        return {}


class OwnMatcher(_utils.Matcher):
    def __call__(self, quality):
        return quality.argmax(0)


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (Backbone, {}, "is not torchvision's"),
        (lambda: OwnLoss(Backbone(), CLASSES), {}, "its own compute_loss"),
        (lambda: retinanet(proposal_matcher=OwnMatcher(0.5, 0.4)), {}, "its own __call__"),
        (retinanet, {"assigner": "centernet"}, "heat map"),
        (retinanet, {"roi_assigner": "roi"}, "no second stage"),
        (ssd, {"assigner": "yolov5"}, "cannot be trained with ShapeRatio"),
        (rcnn, {"assigner": "simota"}, "reads predictions"),
        (rcnn, {"roi_assigner": "fcos"}, "second stage cannot"),
    ],
)
def test_refusals_leave_the_model_alone(make, settings, message):
    model = make()
    before = [set(vars(part)) for part in model.modules()]
    with pytest.raises(UnsupportedError, match=message):
        patch(model, **settings)
    assert [set(vars(part)) for part in model.modules()] == before


def test_a_refused_rule_leaves_the_earlier_patch():
    model = patch(retinanet(), "atss")
    wanted = losses(model)
    with pytest.raises(UnsupportedError):
        patch(model, "autoassign")
    assert losses(model) == wanted


@each_family
@each_breaking_box
def test_boxes_that_break_peers(make, kind):
    def losses_with(box):
        images, targets = batch()
        targets[0]["boxes"][0] = box
        return losses(patch(make()), (images, targets)).values()

    if make is ssd:  # Its `forward`, with the host's own check, is replaced.
        assert_copes(kind, losses_with)
    elif kind == "no area":  # The host refuses it before any assignment, as it does swapped corners.
        with pytest.raises(AssertionError, match="positive height and width"):
            assert_copes(kind, losses_with)
    else:
        assert_copes(kind, losses_with, AssertionError if kind == "swapped" else da.LabelError)
