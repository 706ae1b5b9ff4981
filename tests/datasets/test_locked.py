"""A folder that may not be entered is an error, and never a part of the set that is not there."""

import errno
import os
from pathlib import Path

import pytest

import detassign as da
from tests.datasets.writing import write

VOC = (
    "<annotation><filename>a.jpg</filename><size><width>9</width><height>9</height></size><object><name>cat</name>"
    "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></object></annotation>"
)
ROW = "0 0.5 0.5 0.2 0.2"


def lock(monkeypatch, folder):
    """Modes would not stop root."""
    stat = Path.stat

    def guarded(path, **options):
        if folder in path.parents:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return stat(path, **options)

    monkeypatch.setattr(Path, "stat", guarded)


def test_the_lists_of_voc(tmp_path, monkeypatch):
    write(tmp_path, {"Annotations/a.xml": VOC, "ImageSets/Main/val.txt": "a"})
    lock(monkeypatch, tmp_path / "ImageSets")
    with pytest.raises(da.DatasetError, match="Main cannot be read: Permission denied"):
        da.read_dataset(tmp_path / "Annotations")


def test_a_split_of_yolo(tmp_path, monkeypatch):
    config = "train: train/images\nval: valid/images\nnames: [cat]"
    write(tmp_path, {"data.yaml": config, "train/labels/a.txt": ROW, "valid/labels/b.txt": ROW})
    lock(monkeypatch, tmp_path / "valid")
    with pytest.raises(da.DatasetError, match="cannot be read: Permission denied"):
        da.read_dataset(tmp_path / "data.yaml", image_sizes=(9, 9))


def test_a_path_into_another_users_home_is_passed_over(tmp_path, monkeypatch):
    write(tmp_path, {"data.yaml": "train: /home/other/set/train/images\nnames: [cat]", "train/labels/a.txt": ROW})
    lock(monkeypatch, Path("/home/other"))
    assert len(da.read_dataset(tmp_path / "data.yaml", image_sizes=(9, 9)).image_names) == 1


def test_images_once_their_sizes_are_needed(tmp_path, monkeypatch):
    write(tmp_path, {"labels/val/a.txt": ROW, "images/val/a.jpg": ""})
    lock(monkeypatch, tmp_path / "images")
    with pytest.raises(da.DatasetError, match="val cannot be read: Permission denied"):
        da.read_dataset(tmp_path / "labels/val")
    assert len(da.read_dataset(tmp_path / "labels/val", image_sizes=(9, 9)).boxes) == 1


def test_images_whose_sizes_are_needed_after_the_reading(tmp_path, monkeypatch):
    write(tmp_path, {"labelTxt/val/a.txt": "1 1 5 1 5 5 1 5 plane 0", "images/val/a.jpg": ""})
    lock(monkeypatch, tmp_path / "images")
    dataset = da.read_dataset(tmp_path / "labelTxt/val")
    with pytest.raises(da.DatasetError, match="val cannot be read: Permission denied"):
        dataset.require_sizes()
    assert da.read_dataset(tmp_path / "labelTxt/val", image_sizes=(9, 9)).findings == ()


def test_a_table_of_sizes(tmp_path, monkeypatch):
    write(tmp_path, {"labels/a.txt": ROW, "tables/sizes.csv": "name,width,height\na,9,9"})
    lock(monkeypatch, tmp_path / "tables")
    with pytest.raises(da.DatasetError, match=r"sizes\.csv cannot be read: Permission denied"):
        da.read_dataset(tmp_path / "labels", image_sizes=tmp_path / "tables/sizes.csv")


def test_weights(tmp_path, monkeypatch):
    write(tmp_path, {"labels/a.txt": ROW, "runs/best.pt": ""})
    dataset = da.read_dataset(tmp_path / "labels", image_sizes=(9, 9))
    lock(monkeypatch, tmp_path / "runs")
    with pytest.raises(da.DatasetError, match=r"best\.pt cannot be read: Permission denied"):
        da.audit(dataset, "yolov8", weights=tmp_path / "runs/best.pt")
