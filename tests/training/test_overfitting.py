"""Every preset teaches a network: it finds the objects of the few images that it was trained on."""

import pytest
import torch
from torch import nn
from torchvision.ops import box_iou, roi_align

import detassign as da
from detassign.formulas.boxes import Box
from detassign.formulas.rotated import RotatedBox, probiou
from detassign.training.data import Images, joined
from detassign.training.detector import Detector, load_backbone
from detassign.training.parts import parts_of
from detassign.training.scoring import average_precision, best_detections, detect
from tests.support.running import EXHAUSTIVE

CLASSES, SIZE, STEPS = 3, (128, 128), 300
ON_PROPOSALS = ["fast_rcnn", "roi", "roi_torchvision"]
WITHOUT_CLASSES = ["rpn", "rpn_torchvision"]
OTHERS = [*ON_PROPOSALS, *WITHOUT_CLASSES, "hungarian", "guided_anchoring", "yolov8_obb"]
DETECTORS = [name for name in da.list_methods() if name not in OTHERS]

slow = pytest.mark.skipif(not EXHAUSTIVE, reason="set DETASSIGN_EXHAUSTIVE=1")


@pytest.fixture(scope="module")
def batch(scenes):
    images = Images(da.read_dataset(scenes), SIZE[0], None, None)
    torch.manual_seed(0)
    return images, *joined([images[image, None] for image in images.train[:2]], torch.device("cpu"))


def fit(model, inputs, criterion, priors, objects, steps=STEPS):
    optimizer = torch.optim.Adam([*model.parameters(), *criterion.parameters()], 4e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        optimizer.zero_grad()
        criterion(priors, objects, model(*inputs), epoch=step / 20).total.backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return model(*inputs)


def fitted_detector(name, pixels, objects, steps=STEPS):
    torch.manual_seed(0)
    grid, criterion = parts_of(da.Method.of(name), None, SIZE, CLASSES)
    model = Detector(load_backbone("test_resnet", pretrained=False), grid, criterion, CLASSES)
    return grid, criterion, fit(model, [pixels], criterion, grid, objects, steps)


def ap50(images, detections):
    return average_precision(images.dataset, dict(zip(images.train, detections, strict=False)))["AP50"]


def best_overlaps(objects, boxes, scores, keep=50, overlap=box_iou):
    """Each object's best, among its image's most confident boxes."""
    confident = (own[score.amax(1).topk(keep).indices] for own, score in zip(boxes, scores, strict=True))
    return torch.cat([overlap(objects.boxes[objects.image == n], own).amax(1) for n, own in enumerate(confident)])


class BoxHead(nn.Module):
    """A second stage: it sees the pixels within each proposal, and a little around it."""

    def __init__(self, channels):
        super().__init__()
        self.split = list(channels[:2])
        self.layers = nn.Sequential(
            nn.Linear(3 * 8 * 8, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, sum(self.split))
        )

    def forward(self, crops):
        return da.HeadOutputs(*self.layers(crops).split(self.split, 2))


class Queries(nn.Module):
    """Each query has its own view of the whole image."""

    def __init__(self, count):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3 * 8 * 8, 64), nn.Tanh(), nn.Linear(64, count * (CLASSES + 4)))

    def forward(self, thumbnails):
        logits, boxes = self.layers(thumbnails).unflatten(1, (-1, CLASSES + 4)).split([CLASSES, 4], 2)
        return da.HeadOutputs(logits, boxes.sigmoid())


@pytest.mark.parametrize("name", [pytest.param(name, marks=[] if name == "yolov8" else slow) for name in DETECTORS])
def test_a_detector_finds_its_objects(name, batch):
    images, pixels, objects = batch
    grid, criterion, outputs = fitted_detector(name, pixels, objects)
    assert ap50(images, detect(criterion, grid, outputs)) > 0.9


@slow
@pytest.mark.parametrize("name", WITHOUT_CLASSES)
def test_a_proposal_network_proposes_its_objects(name, batch):
    _, pixels, objects = batch
    grid, criterion, outputs = fitted_detector(name, pixels, objects, 3 * STEPS)  # A step samples few anchors.
    boxes, scores = criterion.coder.decode(grid, outputs.regression), criterion.scores(outputs)
    for image in range(len(pixels)):
        proposals = best_detections(boxes[image], scores[image], nms=True)[:20, :4]
        assert box_iou(objects.boxes[objects.image == image], proposals).amax(1).min() > 0.7


@slow
def test_guided_anchors_fit_their_objects(batch):
    _, pixels, objects = batch
    grid, criterion, outputs = fitted_detector("guided_anchoring", pixels, objects)
    half = criterion.assigner.core(None).sizes(grid.strides(), outputs.regression) / 2
    anchors = torch.cat([grid.centers() - half, grid.centers() + half], 2)
    assert best_overlaps(objects, anchors, criterion.scores(outputs), keep=20).min() > 0.5


@slow
def test_rotated_boxes_are_learnt(batch):
    _, pixels, upright = batch
    boxes = torch.stack(RotatedBox.of(Box(*upright.boxes.unbind(1))), 1) + torch.tensor([0, 0, 0, 0, 0.5])
    objects = da.Objects(boxes, upright.labels, upright.image, upright.batch_size)
    grid, criterion, outputs = fitted_detector("yolov8_obb", pixels, objects)

    def overlap(true, found):
        return probiou(RotatedBox(*true[:, None].unbind(2)), RotatedBox(*found.unbind(1)))

    found = criterion.coder.decode(grid, outputs.regression)
    assert best_overlaps(objects, found, criterion.scores(outputs), overlap=overlap).min() > 0.9


@pytest.mark.parametrize("name", [pytest.param(name, marks=[] if name == "roi" else slow) for name in ON_PROPOSALS])
def test_a_second_stage_finds_its_objects(name, batch):
    images, pixels, objects = batch
    own = [objects.boxes[objects.image == n] for n in range(len(pixels))]
    boxes = torch.stack([each[torch.arange(48) % len(each)] for each in own])
    boxes = boxes + torch.linspace(0, 9, 48)[:, None] * (2 * torch.rand_like(boxes) - 1)
    crops = roi_align(pixels / 128 - 1, list(boxes + torch.tensor([-6, -6, 6, 6])), 8).view(len(pixels), 48, -1)
    criterion, priors = da.criterion(name), da.Priors(boxes)
    outputs = fit(BoxHead(criterion.channels(CLASSES)), [crops], criterion, priors, objects)
    found = zip(criterion.coder.decode(priors, outputs.regression), criterion.scores(outputs), strict=True)
    assert ap50(images, [best_detections(*image, nms=True) for image in found]) > 0.9


def test_queries_find_their_objects_without_nms(batch):
    images, pixels, objects = batch
    criterion, priors = da.criterion("hungarian"), da.Priors.queries(10, objects, SIZE)
    thumbnails = nn.functional.adaptive_avg_pool2d(pixels / 128 - 1, 8).flatten(1)
    outputs = fit(Queries(10), [thumbnails], criterion, priors, objects)
    found = zip(criterion.coder.decode(priors, outputs.regression), criterion.scores(outputs), strict=True)
    assert ap50(images, [best_detections(*image, nms=False) for image in found]) > 0.9
