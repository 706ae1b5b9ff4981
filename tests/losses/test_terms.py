"""Terms and coders on their own."""

import pytest
import torch
import torchvision
from torch.nn import functional

import detassign as da
from detassign import losses
from tests.support.presets import scene_of
from tests.support.running import every_backend, placed
from tests.support.scenes import CLASSES, random_boxes, seeded

CLASS_TERMS = [losses.BCE(), losses.Focal(), losses.QualityFocal(1.5), losses.Varifocal(), losses.PenaltyReducedFocal()]


def value_and_gradient(function, tensor):
    tensor = tensor.detach().requires_grad_()
    value = function(tensor)
    weight = torch.linspace(0.5, 1.5, value.numel(), device=value.device).view_as(value)
    return value.detach(), torch.autograd.grad((value * weight).sum(), tensor)[0]


def assert_alike(ours, plain, tensor):
    torch.testing.assert_close(
        value_and_gradient(ours, tensor), value_and_gradient(plain, tensor), rtol=1e-4, atol=2e-6
    )


@every_backend
@pytest.mark.parametrize("term", CLASS_TERMS, ids=repr)
def test_class_loss_is_the_term_on_dense_targets(term, backend):
    scene = placed(scene_of("atss").with_regions([50, 2, 126, 70], [0]), backend)
    with da.backend("reference"):
        assignment = da.get("atss")(scene.grid, scene.objects())
    targets = functional.one_hot(assignment.labels(fill=0), CLASSES) * assignment.quality[..., None]
    with da.backend(backend):
        assert_alike(
            lambda logits: losses.class_loss(term, logits, assignment, soft=True),
            lambda logits: term(logits, targets).sum(2) * ~assignment.ignored,
            scene.logits,
        )


@every_backend
@pytest.mark.parametrize("shape", [(2, 5000, 1), (3, 700, 37), (2, 3, 1203), (1, 0, 4)])
@pytest.mark.parametrize("layout", ["by prior", "by class", "with gaps"])
def test_the_dense_pass_takes_any_size_and_layout(layout, shape, backend):
    device = placed(scene_of("atss"), backend).boxes.device
    logits = (3 * torch.randn(shape, generator=seeded(0))).to(device)
    logits = {
        "by prior": logits,
        "by class": logits.mT.contiguous().mT,
        "with gaps": logits.repeat(1, 1, 2)[..., : shape[2]],
    }[layout]
    nothing = da.Objects.from_list([torch.zeros(0, 4, device=device)], [torch.zeros(0, device=device)])
    assignment = da.Assignment(torch.full(shape[:2], da.BACKGROUND, dtype=torch.int32, device=device), nothing)
    with da.backend(backend):
        assert_alike(
            lambda x: losses.class_loss(losses.BCE(), x, assignment), lambda x: functional.softplus(x).sum(2), logits
        )


def test_a_confident_positive_keeps_its_small_gradient_in_half_precision():
    objects = da.Objects.from_list([torch.tensor([[0.0, 0, 9, 9]])], [torch.tensor([1])])
    assignment = da.Assignment(torch.tensor([[0]], dtype=torch.int32), objects)
    logits = torch.tensor([[[-7.0, 7.0]]], dtype=torch.bfloat16, requires_grad=True)
    losses.class_loss(losses.BCE(), logits, assignment).sum().backward()
    assert logits.grad.flatten().tolist() == pytest.approx([9.11e-4, -9.11e-4], rel=0.01)


def test_class_terms_equal_the_well_known_functions():
    logits, hard, soft = 4 * torch.randn(200, generator=seeded(0)), torch.arange(200.0) % 2, torch.linspace(0, 1, 200)
    assert_alike(lambda x: losses.Focal()(x, hard), lambda x: torchvision.ops.sigmoid_focal_loss(x, hard), logits)
    plain = lambda x: functional.binary_cross_entropy_with_logits(x, soft, reduction="none")[None]  # noqa: E731
    assert_alike(lambda x: losses.objectness_loss(x[None], soft[None]), plain, logits)


@pytest.mark.parametrize("background", ["first", "last"])
def test_softmax_loss_is_cross_entropy(background):
    scene = scene_of("retinanet")
    assignment = da.get("retinanet")(scene.grid, scene.objects())
    targets = assignment.labels() + 1 if background == "first" else assignment.labels(fill=CLASSES)
    assert_alike(
        lambda x: losses.softmax_loss(x, assignment, background),
        lambda x: functional.cross_entropy(x.mT, targets, reduction="none") * ~assignment.ignored,
        torch.cat([scene.logits, scene.objectness[..., None]], 2),
    )


def test_a_label_beyond_the_logits_is_named():
    scene = scene_of("atss").edit("labels", 3, 7)
    with pytest.raises(da.LabelError, match="image 2, object 3: label 7"):
        losses.class_loss(losses.BCE(), scene.logits, da.get("atss")(scene.grid, scene.objects()))


def test_centerness_targets_are_the_quality_of_fcos():
    scene = scene_of("fcos")
    assignment = da.get("fcos")(scene.grid, scene.objects())
    torch.testing.assert_close(losses.centerness_targets(scene.grid, assignment), assignment.quality)


@every_backend
@pytest.mark.parametrize(
    ("term", "plain"),
    [
        (losses.L1(), lambda a, b: (a - b).abs().sum(1)),
        (losses.SmoothL1(20), lambda a, b: functional.smooth_l1_loss(a, b, beta=20, reduction="none").sum(1)),
        (losses.IoU(), lambda a, b: 1 - torchvision.ops.box_iou(a, b).diagonal()),
        (losses.LogIoU(), lambda a, b: -torchvision.ops.box_iou(a, b).diagonal().clamp(min=1e-6).log()),
        (losses.GIoU(), torchvision.ops.generalized_box_iou_loss),
        (losses.CIoU(), torchvision.ops.complete_box_iou_loss),
    ],
    ids=lambda term: type(term).__name__,
)
def test_box_terms_equal_torchvision(term, plain, backend):
    device = placed(scene_of("atss"), backend).boxes.device
    predicted, target = (random_boxes("mixed", 50, (100, 100), seeded(seed)).to(device) for seed in (0, 1))
    with da.backend(backend):
        assert_alike(lambda x: term(x, target), lambda x: plain(x, target), predicted)


def test_distribution_focal_shares_a_distance_between_two_bins():
    logits = torch.randn(4, 8, generator=seeded(0))
    logs = logits.log_softmax(1)
    expected = 0.75 * logs[0, 2] + 0.25 * logs[0, 3] + logs[1, 0] + logs[2, 5] + 0.01 * logs[3, 6] + 0.99 * logs[3, 7]
    torch.testing.assert_close(
        losses.distribution_focal(logits.flatten(), torch.tensor([2.25, -1, 5, 30])), -expected / 4
    )


@pytest.mark.parametrize(
    "coder",
    [
        losses.Corners(),
        losses.Deltas((10, 10, 5, 5)),
        losses.Distances("exp", "pixel"),
        losses.Distances("relu", "anchor", scale=4),
        losses.CellOffsets("log"),
        losses.CellOffsets("root", 7),
        losses.AnchorOffsets((1.2, 1.1, 1.05)),
        losses.AnchorOffsets((2,), "squared_sigmoid"),
    ],
    ids=repr,
)
def test_encode_undoes_decode(coder):
    grid = da.default_grid("yolov3", (64, 96))
    outputs = 0.1 + torch.rand(2, len(grid), 4, generator=seeded(0))
    torch.testing.assert_close(coder.encode(grid, coder.decode(grid, outputs)), outputs, rtol=1e-3, atol=1e-4)
