"""What holds for every format."""

import gzip
import pickle
import subprocess
import sys

import pytest
import torch

import detassign as da
from detassign.datasets import files
from tests.datasets.writing import BOXES, FORMATS, HEIGHT, IMAGES, WIDTH, voc_xml, write

SAVED_AS = {
    "clean": lambda name, text: (name, text),
    "byte-order mark": lambda name, text: (name, "\ufeff" + text),
    "CRLF": lambda name, text: (name, text.replace("\n", "\r\n")),
    "CR": lambda name, text: (name, text.replace("\n", "\r")),
    "blank lines": lambda name, text: (name, "\n" + text.replace("\n", " \n\n")),
    "tabs": lambda name, text: (name, text.replace(" ", "\t").replace(",", "\t") if name.endswith(".txt") else text),
    "upper case": lambda name, text: (name.rpartition(".")[0] + "." + name.rpartition(".")[2].upper(), text),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_same_scene(tmp_path, format, saved_as):
    change = SAVED_AS[saved_as]
    images = {change(name, "")[0]: content for name, content in IMAGES.items()}
    dataset = da.read_dataset(write(tmp_path, dict(change(*file) for file in FORMATS[format].items()) | images))
    assert (dataset.format, len(dataset), dataset.findings) == (format, 3, ())
    torch.testing.assert_close(dataset.boxes, torch.tensor(BOXES, dtype=torch.float32))
    assert [dataset.class_names[label] for label in dataset.labels] == ["bicycle", "car", "car"]
    assert dataset.image.tolist() == [0, 0, 2]
    assert [dataset.rows(image) for image in range(3)] == [slice(0, 2), slice(2, 2), slice(2, 3)]
    assert dataset.require_sizes().tolist() == [[HEIGHT, WIDTH]] * 3
    assert list(dataset.image_paths) == [tmp_path / name for name in images]
    assert (dataset.oriented is not None) == (format == "dota")


@pytest.mark.parametrize("format", FORMATS)
def test_a_relative_path_progress_and_pickling(tmp_path, monkeypatch, format):
    monkeypatch.chdir(write(tmp_path, FORMATS[format] | IMAGES))
    calls = []
    dataset = pickle.loads(pickle.dumps(da.read_dataset(".", progress=lambda *call: calls.append(call))))
    assert all(path.is_file() for path in dataset.image_paths)
    assert calls[0][1] == 0
    assert calls[-1][1] == calls[-1][2]


def test_a_rule_accepts_every_row_of_a_bad_file(tmp_path):
    rows = ["10,10,-5,5", "10,10,0,5", "500,500,5,5", "nan,1,1,1", "1e30,1,1,1", "10,10,40,40"]
    write(tmp_path, {"a.txt": "".join(f"{row},1,1,0,0\n" for row in rows)})
    dataset = da.read_dataset(tmp_path, image_sizes=64)
    with da.backend("reference"):
        objects = da.Objects(dataset.boxes, dataset.labels, dataset.image, len(dataset))
        assert da.get("fcos")(da.default_grid("fcos", (64, 64)), objects).positive.any()


def test_two_formats_in_a_folder_need_a_choice(tmp_path):
    write(tmp_path, FORMATS["yolo"] | FORMATS["visdrone"] | IMAGES)
    with pytest.raises(da.DatasetError, match=r"several formats: yolo, visdrone.*--format"):
        da.read_dataset(tmp_path)
    assert [da.read_dataset(tmp_path, format).format for format in ("yolo", "visdrone")] == ["yolo", "visdrone"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("gt.txt", "1,1,10,20,30,40,1,1,0.5\n"),
        ("annotations.xml", "<annotations><image/></annotations>"),
        ("tasks.json", '[{"annotations": []}]'),
        ("shapes.json", '{"shapes": [], "imagePath": "a.jpg"}'),
        ("settings.yaml", "epochs: 3"),
        ("set.zip", "PK"),
    ],
)
def test_other_formats_are_refused_with_those_that_are_read(tmp_path, name, content):
    write(tmp_path, {name: content})
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(da.DatasetError, match=r"COCO JSON.*YOLO.*Pascal VOC.*VisDrone and DOTA"):
            da.read_dataset(path)


def test_wrong_arguments(tmp_path):
    write(tmp_path, FORMATS["yolo"] | IMAGES)
    with pytest.raises(ValueError, match="does not exist"):
        da.read_dataset(tmp_path / "absent")
    with pytest.raises(ValueError, match="'kitti'; expected one of coco, yolo"):
        da.read_dataset(tmp_path, "kitti")
    with pytest.raises(ValueError, match="no split 'val'; it has train"):
        da.read_dataset(tmp_path, split="val")
    with pytest.raises(ValueError, match="no images in the format voc"):
        da.read_dataset(tmp_path, "voc")


def test_hidden_files_and_a_link_back_up_are_passed_over(tmp_path):
    write(tmp_path, FORMATS["voc"] | {"Annotations/._a.xml": b"\0\5", "__MACOSX/Annotations/a.xml": voc_xml()})
    (tmp_path / "Annotations" / "up").symlink_to(tmp_path)
    assert len(da.read_dataset(tmp_path)) == 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", "", "is empty"),
        ("a.json", '{"info":' + "[" * 200_000, "nested deeper"),
        ("a.json.gz", gzip.compress(b"{}" * 1000)[:20], "cannot be read"),
        ("data.yaml", "names: " + "[" * 200_000, "nested more than 100"),
        ("a.xml", voc_xml("<a>" * 200 + "</a>" * 200), "nested more than 100"),
        ("a.txt", b"1,1,5,5,1,1,0,0\n\xe9", r"a\.txt, line 2: this is not UTF-8"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_unreadable_files(tmp_path, name, content, message):
    with pytest.raises(da.DatasetError, match=message):
        da.read_dataset(write(tmp_path, {name: content}) / name)


def test_limits_of_size(tmp_path, monkeypatch):
    with open(write(tmp_path, {"a.xml": voc_xml()}) / "a.xml", "ab") as file:
        file.truncate(files.MAX_LABEL_BYTES + 1)
    with pytest.raises(da.DatasetError, match="the limit for such a file"):
        da.read_dataset(tmp_path / "a.xml")
    monkeypatch.setattr(files, "MAX_LABEL_BYTES", 2**20)
    with pytest.raises(da.DatasetError, match="unpacks to more than"):
        da.read_dataset(write(tmp_path, {"a.json.gz": gzip.compress(b" " * 2**22)}) / "a.json.gz")


def test_importing_the_package_loads_no_parser():
    code = "import sys, detassign; print(*{'msgspec', 'yaml', 'defusedxml', 'PIL'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
