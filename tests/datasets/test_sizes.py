import pytest

import detassign as da
from tests.datasets.writing import FORMATS, findings, picture, write


@pytest.mark.parametrize("codec", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "size"), [(1, [30, 40]), (3, [30, 40]), (6, [40, 30]), (8, [40, 30])])
def test_headers_give_the_size_as_shown(tmp_path, codec, orientation, size):
    write(tmp_path, {"a.txt": "0 .5 .5 1 1", "a.jpg": picture(30, 40, codec, orientation)})
    assert da.read_dataset(tmp_path, image_sizes=999).boxes.tolist() == [[0, 0, size[1], size[0]]]


def test_an_unreadable_image_is_a_finding(tmp_path):
    dataset = da.read_dataset(write(tmp_path, {"a.txt": "0 .5 .5 1 1", "a.jpg": picture()[:30]}), image_sizes=8)
    assert (dataset.image_sizes.tolist(), findings(dataset)) == ([[8, 8]], [("unreadable_image", 0, None)])
    with pytest.raises(da.DatasetError, match=r"a\.jpg: its size cannot be read"):
        da.read_dataset(tmp_path)


def test_unknown_sizes_are_an_error_where_they_are_needed(tmp_path):
    with pytest.raises(da.DatasetError, match=r"unknown for 2 of the images, such as 'a'.*--image-sizes"):
        da.read_dataset(write(tmp_path / "yolo", FORMATS["yolo"]))
    dataset = da.read_dataset(write(tmp_path / "dota", FORMATS["dota"]), image_sizes={"a.png": (100, 200)})
    assert (dataset.image_sizes.tolist(), dataset.findings) == ([[100, 200], [0, 0], [0, 0]], ())
    with pytest.raises(da.DatasetError, match="such as 'b'"):
        dataset.require_sizes()


def sizes_of(tmp_path, given):
    return da.read_dataset(write(tmp_path, {"a.txt": "0 .5 .5 1 1"}), image_sizes=given).image_sizes.tolist()


@pytest.mark.parametrize("given", [(100, 200), [100, 200], "200x100", "200 X 100", {"a": (100, 200)}])
def test_ways_to_give_a_size(tmp_path, given):
    assert sizes_of(tmp_path, given) == [[100, 200]]


@pytest.mark.parametrize("given", [(0, 5), (1, 2, 3), 1.5, "0x0", "wide", {"a": None}])
def test_wrong_sizes(tmp_path, given):
    with pytest.raises(da.DatasetError, match=r"image_sizes.* expected"):
        sizes_of(tmp_path, given)


@pytest.mark.parametrize(
    "table",
    [
        "name,width,height\na,200,100",
        "\ufeffSizes\r\n\r\nHeight;Width;File name\r\n100;200.0;a.JPG\r\n;;\r\n",
        'name\twidth\theight\n"a"\t200\t100',
    ],
)
def test_tables(tmp_path, table):
    assert sizes_of(tmp_path, write(tmp_path, {"sizes.csv": table}) / "sizes.csv") == [[100, 200]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("a,200,100", "no header"),
        ("name,width,height\na,200", "line 2"),
        ("name;width;height\na;2.000;1.000", "line 2"),
        ("name,width,height\na,2,1\na,1,2", "line 3: 'a' has another size"),
    ],
)
def test_ambiguous_tables(tmp_path, table, message):
    with pytest.raises(da.DatasetError, match=message):
        sizes_of(tmp_path, write(tmp_path, {"sizes.csv": table}) / "sizes.csv")
