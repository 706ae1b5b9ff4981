"""`read_dataset`: recognises the format and runs its reader."""

import os
from importlib import import_module
from pathlib import Path
from types import ModuleType

from detassign.datasets.collector import Collector, Progress
from detassign.datasets.dataset import Dataset
from detassign.datasets.files import exists
from detassign.datasets.findings import READABLE, DatasetError
from detassign.datasets.rows import TextTree
from detassign.datasets.sizes import ImageSizes, size_lookup
from detassign.datasets.splits import canonical

FORMATS = ("coco", "yolo", "voc", "visdrone", "dota")

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".xz", ".bz2", ".7z", ".rar")


def read_dataset(
    path: str | os.PathLike[str],
    format: str | None = None,
    split: str | None = None,
    image_sizes: ImageSizes | None = None,
    *,
    progress: Progress | None = None,
) -> Dataset:
    """Reads detection annotations. Images are optional, and only their headers are opened.

    Args:
        path: A data set's folder, or one file: COCO JSON, `data.yaml`, `obj.data`, or the labels of one image.
        format: "coco", "yolo", "voc", "visdrone" or "dota". Needed only where a folder holds several.
        split: Such as "train" or "val". By default every split is read.
        image_sizes: For images whose size neither the annotations nor a header gives: `(height, width)`, text such
            as "1920x1080" (width first), a CSV file with the columns name, width and height, or a mapping from names
            to `(height, width)`.
        progress: Called now and then with a stage's name, how much of it is done, and its total.

    Raises:
        DatasetError: The set cannot be read, or is ambiguous. A bad row is not an error, but one of `findings`.
    """
    path = Path(path).expanduser()
    if format is not None and format.lower() not in FORMATS:
        raise DatasetError(f"format is {format!r}; expected one of {', '.join(FORMATS)}")
    if not exists(path):
        raise DatasetError(f"{path} does not exist")
    if path.name.lower().endswith(_ARCHIVES) and path.is_file():
        raise DatasetError(f"{path} is an archive; unpack it and give the folder. {READABLE}")
    if path.is_file() and path.stat().st_size == 0 and format is None:
        raise DatasetError(f"{path} is empty")
    given_size = size_lookup(image_sizes)
    tree = TextTree(path)
    format = _recognise(tree) if format is None else format.lower()
    collector = Collector(path, format, None if split is None else canonical(split), progress)
    _reader(format).read(tree, collector)
    return collector.finish(given_size)


def _reader(format: str) -> ModuleType:
    """Imported on demand, with its parser."""
    return import_module(f"detassign.datasets.{format}")


def _recognise(tree: TextTree) -> str:
    found = [format for format in FORMATS if _reader(format).is_in(tree)]
    if len(found) > 1:
        raise DatasetError(f"{tree.path} holds several formats: {', '.join(found)}; choose one with format (--format)")
    if not found:
        raise DatasetError(
            f"{tree.path} has no annotations in a known format. {READABLE}, with text in UTF-8; "
            "if it is one of these, name it with format (--format) to learn what is wrong"
        )
    return found[0]
