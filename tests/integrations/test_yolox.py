"""The YOLOX adapter, on a real model of the least width."""

import copy
import pickle
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch import nn

import detassign as da
from detassign.integrations.models import UnsupportedError
from tests.integrations.side_by_side import (
    as_center_and_size,
    assert_copes,
    assert_same_training,
    each_breaking_box,
    random_boxes,
)

pytest.importorskip("yolox")

from yolox.config import YoloxNano
from yolox.models import YoloxHead
from yolox.utils import MeterBuffer, ModelEMA

from detassign.integrations.yolox import follow, lost_objects, patch, unpatch

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(scope="module")
def built():
    torch.manual_seed(0)
    config = YoloxNano()
    config.num_classes, config.width, config.depthwise = 3, 0.125, False
    model = config.get_model()
    for layer in model.head.reg_preds:
        nn.init.constant_(layer.bias[2:], 1)  # Boxes large enough for several positives.
    model.backbone.requires_grad_(False)  # Its batch norms, on maps this small, magnify rounding.
    return model


@pytest.fixture
def stock(built):
    return copy.deepcopy(built)


def batch(step=0, counts=(5, 0, 3)):
    generator = torch.Generator().manual_seed(step)
    height, width = (96, 128) if step % 2 else (128, 96)
    labels = torch.zeros(len(counts), 8, 5)
    for rows, count in zip(labels, counts, strict=True):
        low, high = random_boxes(count, height, width, generator).chunk(2, 1)
        rows[:count] = torch.cat([torch.randint(3, (count, 1), generator=generator), (low + high) / 2, high - low], 1)
    return torch.rand(len(counts), 3, height, width, generator=generator) * 255, labels


def losses(model, inputs=None):
    return {name: torch.as_tensor(value).item() for name, value in model(*(inputs or batch())).items()}


@pytest.mark.parametrize("box_loss", ["iou", "giou"])
def test_training_equals_the_stock_one(stock, box_loss):
    def step_of(model, step):
        model.head.use_l1 = step >= 2
        return {name: torch.as_tensor(value).float() for name, value in model(*batch(step)).items()}

    stock.head.iou_loss.loss_type = box_loss
    assert_same_training(stock, patch(copy.deepcopy(stock)), step_of, steps=4)


def test_a_batch_without_objects(stock):
    inputs = batch(counts=(0, 0))
    assert losses(patch(copy.deepcopy(stock)), inputs) == pytest.approx(losses(stock, inputs), rel=1e-5)


@da.backend("reference")
def test_copies_stay_patched_and_unpatch_leaves_nothing(stock):
    before, keys = losses(stock), list(stock.state_dict())
    wanted = losses(patch(stock, "atss"))
    assert wanted["num_fg"] != before["num_fg"]
    assert list(stock.state_dict()) == keys
    copies = ModelEMA(stock).ema.train(), pickle.loads(pickle.dumps(stock))
    assert losses(unpatch(stock)) == before
    assert "get_losses" not in vars(stock.head)
    assert [losses(other) for other in copies] == [wanted] * 2


@pytest.mark.parametrize("through_head", [False, True])
def test_the_model_and_its_head_share_one_patch(stock, through_head):
    before, wanted = losses(stock), losses(patch(copy.deepcopy(stock), "fcos"))
    first, second = (stock.head, stock) if through_head else (stock, stock.head)
    patch(first, "atss")
    assert lost_objects(second) is lost_objects(first)
    patch(second, "fcos")
    assert losses(stock) == wanted
    unpatch(first)
    assert losses(stock) == before


def test_a_head_that_is_replaced_must_be_patched_again(stock):
    head, wanted = copy.deepcopy(stock.head), losses(patch(stock, "atss"))
    stock.head = head
    stock.eval()
    with pytest.raises(RuntimeError, match="YoloxHead was replaced after patch"):
        stock.train()
    assert losses(patch(stock, "atss").train()) == wanted


def test_labels_without_their_class_are_refused(stock):
    images, labels = batch()
    with pytest.raises(ValueError, match=r"labels has shape \[3, 8, 4\]; expected \[B, G, 5\]"):
        patch(stock)(images, labels[..., 1:])


@pytest.mark.parametrize("rule", ["simota", "fcos", "yolov8"])
def test_other_rules_are_used(stock, rule):
    before = losses(stock)
    with da.backend("reference"):
        terms = patch(stock, rule)(*batch())
        terms["total_loss"].backward()
    assert terms["num_fg"] != pytest.approx(before["num_fg"])
    assert all(parameter.grad.isfinite().all() for parameter in stock.head.parameters())


def test_half_precision_labels_and_outputs(stock):
    images, labels = batch()
    wanted = losses(stock)["total_loss"]
    with torch.autocast("cpu", torch.bfloat16), da.backend("reference"):
        assert losses(patch(stock), (images, labels.half()))["total_loss"] == pytest.approx(wanted, rel=0.1)


@pytest.mark.parametrize("use_l1", [False, True])
def test_get_losses_is_patched_too(stock, use_l1):
    stock.head.use_l1 = use_l1
    images, labels = batch()
    features = stock.backbone(images)
    wanted = stock.head(features, labels, images)
    with da.backend("reference"):
        got = YoloxHead.forward(patch(stock).head, features, labels, images)
    assert [torch.as_tensor(value).item() for value in got] == pytest.approx(
        [torch.as_tensor(value).item() for value in wanted], rel=1e-5
    )
    assert lost_objects(stock).end_epoch() is not None


def test_patching_changes_neither_weights_nor_inference(stock):
    images, _ = batch()
    state, seed, wanted = copy.deepcopy(stock.state_dict()), torch.get_rng_state(), stock.eval()(images)
    assert patch(stock)(images).equal(wanted)
    assert torch.get_rng_state().equal(seed)
    torch.testing.assert_close(stock.state_dict(), state, rtol=0, atol=0)


def test_the_trainer_gives_the_epochs(stock, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", mock.MagicMock())  # Needed only to write logs.
    from yolox.core import Trainer

    class Short(Trainer):
        def __init__(self, model):
            self.model, self.meter = model, MeterBuffer()
            self.start_epoch, self.max_epoch, self.no_aug = 3, 5, False
            self.exp = SimpleNamespace(no_aug_epochs=-1, eval_interval=10)

        def train_in_iter(self):
            self.meter.update(**self.model(*batch()))

        def save_ckpt(self, ckpt_name):
            pass

    with pytest.raises(RuntimeError, match=r"has a warm-up.*follow\(trainer\)"):
        Short(patch(stock, "tood")).train_in_epoch()
    trainer = follow(Short(stock))
    watching = mock.patch.object(da.ATSS, "assign", autospec=True, side_effect=da.ATSS.assign)
    with da.backend("reference"), watching as warm_up:
        trainer.train_in_epoch()
    assert [call.args[-1] for call in warm_up.call_args_list] == [3]  # It has four epochs.
    assert [(epoch.epoch, sum(epoch.objects.values())) for epoch in lost_objects(stock).history] == [(3, 8), (4, 8)]
    assert float(f"{trainer.meter['num_fg'].latest:.1f}") >= 1


def test_a_wrong_label_names_its_image(stock):
    images, labels = batch()
    labels[2, 1, 0] = 3
    with pytest.raises(da.LabelError, match=r"image 2, .* label 3"):
        patch(stock)(images, labels)


def test_an_edited_loss_is_refused(stock):
    stock.head.bcewithlog_loss = nn.BCEWithLogitsLoss(reduction="none", pos_weight=torch.tensor(2.0))
    with pytest.raises(UnsupportedError, match="not the published one"):
        patch(stock)


def test_other_heads_and_unfit_rules_are_refused(stock):
    class Own(YoloxHead):
        def get_assignments(self):
            pass

    with pytest.raises(UnsupportedError, match="its own get_assignments"):
        patch(Own(3, width=0.125))
    with pytest.raises(UnsupportedError, match="found a Linear"):
        patch(nn.Linear(1, 1))
    with pytest.raises(UnsupportedError, match="needs anchor boxes"):
        patch(stock, "retinanet")


@each_breaking_box
def test_boxes_that_break_peers(stock, kind):
    def losses_with(box):
        images, labels = batch()
        labels[0, 0, 1:] = as_center_and_size(box)
        return losses(patch(stock), (images, labels)).values()

    assert_copes(kind, losses_with)
