"""VisDrone and DOTA."""

import numpy as np
import pytest

import detassign as da
from detassign.datasets.geometry import smallest_rectangles
from tests.datasets.writing import findings, write


@pytest.mark.parametrize("separator", [",", ";", ", "])
def test_visdrone_regions_are_not_objects(tmp_path, separator):
    rows = "0,0,9,9,0,0,0,0\n1,1,9,9,0,11,0,0\n2,2,9,9,1,1,0,0,\n3,3,9,9,0,10,0,0\n4,4,9,9,1,12,0,0\n5,5,9\n"
    dataset = da.read_dataset(write(tmp_path, {"a.txt": rows.replace(",", separator)}))
    assert (dataset.labels.tolist(), dataset.ignored.tolist()) == ([0, 9], [False, True])
    assert (dataset.ignore_boxes.tolist(), dataset.ignore_image.tolist()) == ([[0, 0, 9, 9], [1, 1, 10, 10]], [0, 0])
    assert findings(dataset) == [("unknown_class", 5, None), ("malformed", 6, None)]


def test_dota_headers_marks_and_bad_rows(tmp_path):
    rows = [
        "imagesource:GoogleEarth",
        "gsd:0.1",
        "10 0 50 40 40 50 0 10 ship 1",
        "40 0 50 10 10 50 0 40 ship",  # It crosses the first in the same envelope, and is no duplicate.
        "0 0 5 5 9 9 2 2 ship 0",
        "0 0 5 x 9 9 2 2 ship 0",
        "0 0 5 5 9 9 ship 0",
    ]
    dataset = da.read_dataset(write(tmp_path, {"a.txt": "\n".join(rows)}))
    assert dataset.difficult.tolist() == [True, False, False]
    assert dataset.oriented[0].tolist() == pytest.approx([25, 25, 40 * 2**0.5, 10 * 2**0.5, np.pi / 4])
    assert findings(dataset) == [("no_area", 5, 2), ("not_a_number", 6, None), ("malformed", 7, None)]


def test_dota_splits_share_their_labels(tmp_path):
    square = "0 0 5 0 5 5 0 5"
    write(tmp_path, {"train/labelTxt/a.txt": f"{square} plane 0", "val/labelTxt/b.txt": f"{square} ship 0"})
    dataset = da.read_dataset(tmp_path, split="val")
    assert (dataset.image_names, dataset.class_names, dataset.labels.tolist()) == (("b",), ("plane", "ship"), [1])


def test_the_rectangle_holds_any_four_points_and_none_is_smaller():
    quads = np.random.default_rng(0).uniform(0, 100, (200, 4, 2))
    cx, cy, w, h, angle = smallest_rectangles(quads).T[..., None]
    points = quads[..., 0] + 1j * quads[..., 1]
    local = (points - (cx + 1j * cy)) * np.exp(-1j * angle)
    assert (abs(local.real) <= w / 2 + 1e-9).all()
    assert (abs(local.imag) <= h / 2 + 1e-9).all()
    turned = points[..., None] * np.exp(1j * np.linspace(0, np.pi / 2, 500))
    assert (w * h <= 1.002 * np.ptp(turned.real, axis=1) * np.ptp(turned.imag, axis=1)).all()
