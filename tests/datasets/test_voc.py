import math

import pytest
import torch

import detassign as da
from tests.datasets.writing import FORMATS, findings, picture, voc_object, voc_xml, write


def test_marks_parts_and_bad_objects(tmp_path):
    part = voc_object("hand", 1, 1, 2, 2).replace("object>", "part>")
    objects = [
        voc_object("person", 5, 5, 50.5, 50, extra=f"<difficult>1</difficult>{part}"),
        voc_object("person", 5, "five", 50, 50),
        voc_object("person", 5, 5, 50),
        voc_object("", 5, 5, 50, 50),
        "<object><name>person</name></object>",
    ]
    dataset = da.read_dataset(write(tmp_path, {"a.xml": voc_xml(*objects), "notes.xml": "<notes/>"}))
    assert (dataset.boxes.tolist(), dataset.difficult.tolist()) == ([[5, 5, 50.5, 50]], [True])
    assert dataset.class_names == ("person",)
    kinds = ["not_a_number", "malformed", "unknown_class", "malformed"]
    assert findings(dataset) == [*((kind, n, None) for n, kind in enumerate(kinds, 2)), ("skipped_file", 0, None)]


def test_rotated_boxes_beside_upright_ones(tmp_path):
    rotated = (
        "<object><name>x</name><robndbox><cx>50</cx><cy>40</cy><w>{}</w><h>10</h><angle>{}</angle></robndbox></object>"
    )
    objects = [rotated.format(30, math.pi / 2), voc_object("x", 0, 0, 4, 2), rotated.format(-30, 0)]
    dataset = da.read_dataset(write(tmp_path, {"a.xml": voc_xml(*objects)}))
    assert dataset.boxes.tolist() == [[45, 25, 55, 55], [0, 0, 4, 2], [35, 35, 65, 45]]
    expected = [[50, 40, 30, 10, math.pi / 2], [2, 1, 4, 2, 0], [50, 40, 30, 10, 0]]
    torch.testing.assert_close(dataset.oriented, torch.tensor(expected))
    assert findings(dataset) == [("swapped_corners", 3, 2)]


def test_image_sets_keep_the_labels_of_the_whole_set(tmp_path):
    lists = {"train": "a\nb\ngone\n", "test": "c\n", "trainval": "a\nb\n", "car_train": "a 1\n"}
    write(tmp_path, FORMATS["voc"] | {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    dataset = da.read_dataset(tmp_path)
    assert {k: v.tolist() for k, v in dataset.splits.items()} == {"train": [0, 1], "trainval": [0, 1], "test": [2]}
    assert findings(dataset) == [("missing_file", 3, None)]
    test = da.read_dataset(tmp_path, split="test")
    assert (test.image_names, test.class_names, test.labels.tolist()) == (("c",), ("bicycle", "car"), [1])


def test_a_size_of_zero_comes_from_the_image(tmp_path):
    write(tmp_path, {"Annotations/a.b.xml": voc_xml(height=0, width=0), "JPEGImages/a.b.jpg": picture(30, 40)})
    assert da.read_dataset(tmp_path).image_sizes.tolist() == [[30, 40]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_entities_are_refused(tmp_path, encoding):
    content = '<!DOCTYPE annotation [<!ENTITY e "car">]>' + voc_xml(voc_object("&e;", 1, 1, 2, 2))
    with pytest.raises(da.DatasetError, match=r"a\.xml declares XML entities"):
        da.read_dataset(write(tmp_path, {"a.xml": content.encode(encoding)}))


def test_broken_xml_names_its_line(tmp_path):
    with pytest.raises(da.DatasetError, match=r"a\.xml is not valid XML: .*line 3"):
        da.read_dataset(write(tmp_path, {"a.xml": voc_xml("<object>")}))
