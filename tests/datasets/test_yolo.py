import math

import pytest
import torch

import detassign as da
from tests.datasets.writing import findings, picture, write

ROW = "0 0.5 0.5 0.2 0.2\n"


def read(tmp_path, files, **options):
    return da.read_dataset(write(tmp_path, files), image_sizes=(100, 200), **options)


def splits(dataset):
    return {name: [dataset.image_names[image] for image in images] for name, images in dataset.splits.items()}


def test_a_moved_export_with_an_unlisted_split(tmp_path):
    files = {f"set/{split}/labels/{split}1.txt": ROW for split in ("train", "valid", "test")}
    files |= {"set/data.yaml": "train: ../train/images\nval: /content/set/valid/images\nnc: 2\nnames: [no, 7]"}
    dataset = read(tmp_path, files | {"set/train/images/background.png": picture(codec="PNG")})
    assert splits(dataset) == {"train": ["background", "train1"], "val": ["valid1"], "test": ["test1"]}
    assert dataset.class_names == ("no", "7")
    assert findings(dataset) == [("unlisted_split", 0, None)]
    assert splits(read(tmp_path, {}, split="test")) == {"test": ["test1"]}


def test_shared_nested_and_missing_splits(tmp_path):
    config = "path: set\ntrain: [images/all]\nval: images/all\ntest: images/absent\nnames: {0: a, 2: c}"
    dataset = read(tmp_path, {"data.yaml": config, "set/labels/all/deep/a.txt": ROW + "1" + ROW[1:]})
    assert splits(dataset) == {"train": ["a"], "val": ["a"]}
    assert findings(dataset) == [("missing_file", 0, None), ("unknown_class", 2, None)]
    with pytest.raises(da.DatasetError, match="'test' is at 'images/absent'"):
        read(tmp_path, {}, split="test")


def test_darknet(tmp_path):
    files = {
        "obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\n",
        "obj.names": "traffic light\n",
        "train.txt": "data\\obj\\a.jpg\ndata/obj/gone.jpg\n",
        "obj/a.txt": ROW,
        "obj/unlisted.txt": ROW,
    }
    dataset = read(tmp_path, files)
    assert (splits(dataset), dataset.class_names) == ({"train": ["a"]}, ("traffic light",))
    assert findings(dataset) == [("missing_file", 2, None)]


def test_bare_folders(tmp_path):
    files = {"labels/train/test.txt": ROW, "labels/train/classes.txt": "x\ny\n", "labels/val/empty.txt": ""}
    dataset = read(tmp_path, files | {"README.txt": "Notes"})
    assert (splits(dataset), dataset.class_names) == ({"train": ["test"], "val": ["empty"]}, ("x", "y"))


def test_classes_without_names_are_numbered(tmp_path):
    assert read(tmp_path, {"a.txt": "2.0" + ROW[1:]}).class_names == ("0", "1", "2")


def test_bad_rows(tmp_path):
    rows = ["# A comment", "0 .5 .5 .2", "0 .5 x .2 .2", "0 0,5 0,5 0,2 0,2", "-1 .5 .5 .2 .2", "0.5 .5 .5 .2 .2"]
    dataset = read(tmp_path, {"a.txt": ROW + "\n".join([*rows, "#N/A .5 .5 .2 .2", "0 .9 .5 .200001 .2"])})
    kinds = ["malformed", "not_a_number", "not_a_number", "unknown_class", "unknown_class", "not_a_number"]
    assert findings(dataset) == [(kind, line, None) for line, kind in enumerate(kinds, 3)]
    assert dataset.places.tolist() == [1, 9]


def test_polygons_become_boxes(tmp_path):
    dataset = read(tmp_path, {"a.txt": "0 .1 .2 .5 .1 .3 .9\n0 .1 .1 .2 .1 .2 .2 .1 .2"})
    assert (dataset.boxes.tolist(), dataset.oriented) == ([[20, 10, 100, 90], [20, 10, 40, 20]], None)


def test_rotated_boxes_are_measured_in_pixels(tmp_path):
    dataset = read(tmp_path, {"a.txt": "0 .25 .1 .45 .4 .42 .48 .22 .18"})
    torch.testing.assert_close(dataset.oriented, torch.tensor([[67, 29, 50, 10, math.atan2(3, 4)]]))


def test_keypoints_are_not_a_polygon(tmp_path):
    files = {"data.yaml": "names: [x]\nkpt_shape: [2, 2]", "labels/a.txt": "0 .5 .5 .2 .2 .1 .1 .9 .9"}
    assert read(tmp_path, files).boxes.tolist() == [[80, 40, 120, 60]]


def test_yaml_runs_nothing(tmp_path):
    made = tmp_path / "made"
    config = f"names: [x]\ndownload: touch {made}\nextra: !!python/object/apply:os.mkdir [{made}]"
    assert len(read(tmp_path, {"data.yaml": config, "labels/a.txt": ROW})) == 1
    assert not made.exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.yaml": "nc: 3\nnames: [a]"}, "classes is 3, but there are 1 names"),
        ({"data.yaml": "nc: 1\nnames: [a\ntrain: x"}, r"data\.yaml, line 3: this is not valid YAML"),
        ({"data.yaml": "a: &a [x, x]\nnames: [*a, *a]"}, "names must be text"),
        ({"data.yaml": "names: {999999999: a}"}, "up to 100,000"),
        ({"a.yaml": "names: [a]", "b.yaml": "names: [b]"}, "several descriptions"),
        ({"classes.txt": "a", "obj.names": "b"}, "list different classes"),
        ({"labels/a.txt": "0 50 50 20 20"}, "seem to be in pixels"),
        ({"data.yaml": "train: photos\nnc: 1", "photos/b.jpg": b""}, "no image has a label file"),
    ],
)
def test_sets_that_cannot_be_understood(tmp_path, files, message):
    with pytest.raises(da.DatasetError, match=message):
        read(tmp_path, {"labels/a.txt": ROW} | files)
