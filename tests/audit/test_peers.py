"""The audit beside the real thing: the peers' assigners, and Ultralytics' networks."""

import numpy as np
import pytest
import torch
from PIL import Image

import detassign as da
from tests.audit.peers import PEERS, unmatched_by_peer
from tests.audit.sets import PLAIN, SIDE, crowds, read


@pytest.mark.parametrize("method", PEERS)
def test_unmatched_objects_are_the_peers(tmp_path, method):
    pytest.importorskip("ultralytics" if method == "yolov8" else "mmdet")
    dataset = read(tmp_path, crowds(images=2, objects=100))
    result = da.audit(dataset, method, SIDE, predictions="end", advice_images=0).worst
    assert 0 < (result.positives == 0).sum() < len(result.rows)
    assert np.array_equal(result.positives == 0, unmatched_by_peer(result))


@pytest.fixture
def pictured(tmp_path):
    for number in range(2):
        Image.fromarray(np.random.default_rng(number).integers(0, 255, (SIDE, SIDE, 3), np.uint8)).save(
            tmp_path / f"{number}.png"
        )
    return read(tmp_path, crowds(images=2))


def untrained(folder, name, classes=1, channels=3, names=None):
    tasks = pytest.importorskip("ultralytics.nn.tasks")
    torch.manual_seed(0)
    model = tasks.DetectionModel(f"{name}n.yaml", channels, classes, verbose=False)
    model.names = dict(enumerate(names)) if names else model.names
    torch.save({"model": model}, folder / "model.pt")
    return folder / "model.pt"


@pytest.mark.parametrize("name", ["yolo11", "yolo26"])
def test_the_start_stands_in_for_an_untrained_network(pictured, tmp_path, name):
    real = da.audit(pictured, name, SIDE, weights=untrained(tmp_path, name), advice_images=0).worst
    stand_in = da.audit(pictured, name, SIDE, predictions="start", advice_images=0).worst
    assert (real.predictions, stand_in.predictions) == ("weights", "start")
    assert 0.1 < real.lost_share < 1
    assert (real.lost == stand_in.lost).mean() > 0.9
    assert np.median(real.target) == pytest.approx(np.median(stand_in.target), rel=0.5)


def test_a_network_for_grey_images(pictured, tmp_path):
    weights = untrained(tmp_path, "yolo11", channels=1)
    assert 0.1 < da.audit(pictured, "yolo11", SIDE, weights=weights, advice_images=0).worst.lost_share < 1
    with pytest.raises(ValueError, match="images of 4 channels"):
        da.audit(pictured, weights=untrained(tmp_path, "yolo11", channels=4))


def test_classes_are_not_matched_by_position_against_their_names(pictured, tmp_path):
    dataset = read(tmp_path, [[PLAIN]], classes=("fish", "stingray"))
    with pytest.raises(ValueError, match="no class 'stingray', and list the others in another order"):
        da.audit(dataset, weights=untrained(tmp_path, "yolo11", 2, names=("sting ray", "fish")))


def test_weights_that_do_not_fit_are_refused(pictured, tmp_path):
    (tmp_path / "text.pt").write_text("not a checkpoint")
    weights = untrained(tmp_path, "yolov8", classes=2)
    for options, message in [
        ({"weights": tmp_path / "absent.pt"}, "do not exist"),
        ({"weights": tmp_path / "text.pt"}, "not a checkpoint that"),
        ({"weights": weights}, "have 2 classes and the data set 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            da.audit(pictured, **options)
    two = read(tmp_path, [[PLAIN]], classes="ab")
    for method, size, message in [("yolov7", SIDE, "one point a cell"), ("yolov8", 100, "multiple of 32")]:
        with pytest.raises(ValueError, match=message):
            da.audit(two, method, size, weights=weights)
    with pytest.raises(ValueError, match="need the images"):
        da.audit(read(tmp_path, [[PLAIN]], names=["absent.png"]), weights=weights)
