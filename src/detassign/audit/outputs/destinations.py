"""Keeps outputs from replacing a data set's files, those of splits that were not read included."""

import errno
import os
import re
from pathlib import Path

from detassign.datasets.coco import holds_annotations
from detassign.datasets.dataset import Dataset
from detassign.datasets.files import head
from detassign.datasets.images import SUFFIXES
from detassign.files import check_spared

_LABEL_SUFFIXES = (".txt", ".xml", ".yaml", ".yml", ".data", ".names")
_EARLIER_OUTPUT = re.compile(r'Matplotlib|^row,image,source,|^\{"format": "detassign-|^<!DOCTYPE html>')


def check_not_data(output: Path, dataset: Dataset) -> None:
    """Raises `OSError` if `output` was read, is COCO JSON, or may be a label or an image in the set's folder."""
    check_spared(output, (dataset.path, *dataset.annotation_files, *dataset.image_paths))
    if not os.path.isfile(output):
        return
    if holds_annotations(output):
        raise OSError(errno.EEXIST, "it holds annotations", str(output))
    folder = dataset.path if dataset.path.is_dir() else dataset.path.parent
    if output.parent.resolve().is_relative_to(folder.resolve()) and _may_be_data(output):
        raise OSError(errno.EEXIST, "it may belong to the data set, in whose folder it is", str(output))


def _may_be_data(file: Path) -> bool:
    start, suffix = head(file, 1024), file.suffix.lower()
    is_image = suffix in SUFFIXES and "\0" in start
    return (is_image or suffix in _LABEL_SUFFIXES) and not _EARLIER_OUTPUT.search(start)
