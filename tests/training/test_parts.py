import dataclasses

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import detassign as da
from detassign.training.data import Images
from detassign.training.detector import Detector, load_backbone
from detassign.training.parts import parts_of
from detassign.training.results import Outcome, verdicts
from detassign.training.scoring import as_results, average_precision, ground_truth
from tests.support.scenes import seeded


def test_average_precision_is_that_of_pycocotools(scenes):
    dataset = da.read_dataset(scenes)
    dataset = dataclasses.replace(dataset, crowd=torch.arange(len(dataset.boxes)) == 3)
    boxes = dataset.boxes.repeat(3, 1)
    boxes += 3 * torch.randn(boxes.shape, generator=seeded(0))
    rows = torch.cat([boxes, torch.rand(len(boxes), 1, generator=seeded(1)), dataset.labels.repeat(3)[:, None]], 1)
    detections = {image: rows[dataset.image.repeat(3) == image] for image in range(len(dataset))}

    truth = COCO()
    truth.dataset = ground_truth(dataset, list(detections)) | {"info": {}}
    truth.createIndex()
    peer = COCOeval(truth, truth.loadRes(as_results(detections)), "bbox")
    peer.evaluate(), peer.accumulate(), peer.summarize()
    *known, large = average_precision(dataset, detections).values()
    assert 0.1 < known[0] < 0.9
    assert known == pytest.approx(peer.stats[:5])
    assert (large, peer.stats[5]) == (None, -1)


def test_no_detections_score_nothing(scenes):
    assert average_precision(da.read_dataset(scenes), {0: torch.zeros(0, 6)})["AP"] == 0


def test_augmented_boxes_stay_on_their_objects(scenes):
    images = Images(da.read_dataset(scenes), 128, None, None)
    for seed in range(12):
        pixels, boxes, labels, _ = images[images.train[seed % 4], seed]
        assert not pixels.equal(images[images.train[seed % 4], None].pixels)
        for (x1, y1, x2, y2), label in zip(boxes.round().long().tolist(), labels, strict=True):
            inside = pixels[:, y1:y2, x1:x2].float()
            assert (inside[label] - inside.mean(0) > 25).float().mean() > 0.8


def test_one_seed_gives_all_methods_the_same_first_weights():
    def weights(name):
        torch.manual_seed(0)
        return Detector(
            load_backbone("test_resnet", False), *parts_of(da.Method.of(name), None, (64, 64), 3), 3
        ).state_dict()

    anchors, points = weights("retinanet"), weights("centernet")
    assert all(points[key].equal(value) for key, value in anchors.items() if "outputs" not in key)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([[0.5], [0.1]], ["highest", "noise unknown"]),
        ([[0.49, 0.50, 0.51], [0.50, 0.51, 0.52], [0.40, 0.41, 0.42]], ["within noise", "highest", "lower"]),
        ([[0.2, 0.8], [0.1, 0.5]], ["highest", "within noise"]),
    ],
)
def test_differences_within_the_noise_are_marked(scores, expected):
    assert verdicts([Outcome("", {}, [[{"scores": {"AP": ap}}] for ap in seeds]) for seeds in scores]) == expected
