import gzip
import json
import math

import pytest

import detassign as da
from detassign.datasets import coco, files
from tests.datasets.writing import coco_json, findings, picture, write


def read(tmp_path, content, name="set.json"):
    return da.read_dataset(write(tmp_path, {name: content}) / name)


def test_marks_order_and_sources(tmp_path):
    content = coco_json([{"image_id": 2, "iscrowd": 1}, {"ignore": True}, {"id": "x", "iscrowd": "0"}])
    dataset = read(tmp_path, gzip.compress(content.encode()), "set.json.gz")
    assert dataset.image.tolist() == [0, 0, 2]
    assert dataset.crowd.tolist() == [False, False, True]
    assert dataset.ignored.tolist() == [True, False, False]
    assert [dataset.source(row)[1:] for row in range(3)] == [("id", 11), ("annotation", 3), ("id", 10)]
    assert str(dataset.source(0)) == f"{tmp_path / 'set.json.gz'}, id 11"


def test_each_bad_row_is_one_finding(tmp_path, monkeypatch):
    monkeypatch.setattr(coco, "_CHUNK", 3)
    rows = [
        {"bbox": [5, 5, 10, 10]},
        {"bbox": [5, 5, 0, 10]},
        {"bbox": [50, 50, -10, 10]},
        {"bbox": [300, 5, 10, 10]},
        {"bbox": [195, 5, 10, 10]},
        {"bbox": [5, 5, 10, 10]},
        {"bbox": [5, 5, 10, 10], "category_id": 7},
        {"category_id": 3},
        {"image_id": 9},
        {"bbox": [math.nan, 1, 1, -math.inf]},
        {"bbox": ["n/a", 1, 1, 1]},
        {"bbox": [1e300, 1, 1, 1]},
        {"bbox": []},
        {"bbox": [5, 5, 10, 10], "image_id": 1},
    ]
    dataset = read(tmp_path, coco_json(rows))
    assert findings(dataset) == [
        ("no_area", 11, 1),
        ("swapped_corners", 12, 2),
        ("outside_image", 13, 3),
        ("partly_outside", 14, 4),
        ("duplicate", 15, 5),
        ("duplicate", 16, 6),
        ("unknown_class", 17, None),
        ("unknown_image", 18, None),
        ("not_a_number", 19, None),
        ("not_a_number", 20, None),
        ("not_a_number", 21, None),
        ("malformed", 22, None),
    ]
    assert len(dataset.boxes) == 8
    assert dataset.boxes[2].tolist() == [40, 50, 50, 60]
    assert dataset.findings[5].message == "the same box as id 10, under another class"


def test_near_coco(tmp_path):
    content = {
        "images": [{"id": 20180000001, "filename": "a.jpg", "width": "20", "height": 10.0}],
        "categories": [{"id": "0", "name": "x"}],
        "annotation": [{"image_id": "20180000001", "category_id": 0, "bbox": ["1", 2, 3, 4]}],
    }
    dataset = read(tmp_path, json.dumps(content))
    assert (dataset.boxes.tolist(), dataset.image_sizes.tolist()) == ([[1, 2, 4, 6]], [[10, 20]])
    assert (dataset.image_names, dataset.findings) == (("a.jpg",), ())


@pytest.mark.parametrize("block", [97, 2**20])
def test_segmentations_of_any_shape_are_skipped(tmp_path, monkeypatch, block):
    monkeypatch.setattr(files, "_BLOCK", block)
    shapes = [[], [[1, 2], [3, 4]], [[[1, 2], [3, 4]]], [1, 2], {"counts": "a]\\NaN]", "size": [1, 1]}, None, [[1]]]
    dataset = read(tmp_path, coco_json([{"segmentation": shape} for shape in shapes]))
    assert (dataset.boxes[:, 0].tolist(), dataset.findings) == (list(range(7)), ())


def test_broken_json_names_its_line(tmp_path):
    content = coco_json([{"segmentation": [[1, 2, 3, 4]]}, {"area": "here"}]).replace('"here"', "oops")
    line = content[: content.index("oops")].count("\n") + 1
    with pytest.raises(da.DatasetError, match=rf"set\.json, line {line}: this is not valid JSON"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        ({"images": [{"id": 0, "file_name": "a"}, {"id": 0, "file_name": "b"}]}, "two different images have the id 0"),
        ({"categories": [{"id": 2, "name": "a"}, {"id": 2, "name": "b"}]}, "'a' and 'b' have the same id"),
        ({"categories": None}, "no list of 'categories'"),
        ({"images": [{"file_name": "a"}]}, r"`id`.*images\[0\]"),
    ],
)
def test_files_that_cannot_be_understood(tmp_path, replaced, message):
    with pytest.raises(da.DatasetError, match=message):
        read(tmp_path, coco_json([{}], **replaced))


def test_the_official_layout(tmp_path):
    names = ("instances_train2017", "instances_val2017", "captions_val2017")
    write(tmp_path, {f"annotations/{name}.json": coco_json([{}]) for name in names} | {"val2017/a.jpg": picture()})
    dataset = da.read_dataset(tmp_path)
    assert {name: images.tolist() for name, images in dataset.splits.items()} == {"train": [0, 1, 2], "val": [3, 4, 5]}
    assert da.read_dataset(tmp_path, split="valid").image_paths == (tmp_path / "val2017/a.jpg", None, None)
    write(tmp_path, {"annotations/instances_val2014.json": coco_json([{}])})
    with pytest.raises(da.DatasetError, match="not one for each split"):
        da.read_dataset(tmp_path, split="val")
