"""COCO JSON: `images`, `categories`, and `annotations` whose `bbox` is x, y, width, height in pixels."""

import codecs
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detassign.datasets.collector import CROWD, IGNORED, Collector
from detassign.datasets.files import MAX_JSON_BYTES, Tree, head, read_blocks, read_bytes
from detassign.datasets.findings import READABLE, BadRow, DatasetError, Source, quoted
from detassign.datasets.sizes import valid_size
from detassign.datasets.splits import check_split, split_of

Id = int | float | str

_CHUNK = 4096
_ROW_ERRORS = (msgspec.ValidationError, UnicodeDecodeError)
_TELLING_KEY = re.compile(r'"(images|annotations?)"\s*:\s*\[')
_POLYGONS = re.compile(rb'"segmentation":\s*\[\s*(?:\[[^\]]*\][\s,]*)+\](?=\s*[,}])')
_NOT_JSON_NUMBERS = re.compile(rb"(?:NaN|-Infinity|Infinity)(?=\s*[,\]}])")


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    filename: str | None = None
    width: float | str | None = None
    height: float | str | None = None

    @property
    def name(self) -> str:
        return self.file_name or self.filename or str(self.id)


class _Category(msgspec.Struct, gc=False):
    id: Id
    name: str | int | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    id: Any = None
    iscrowd: int | bool | None = None
    ignore: int | bool | None = None


class _Identity(msgspec.Struct):
    id: Any = None


class _File(msgspec.Struct):
    """Annotations stay views of the file until their turn: memory stays low, and a bad one spoils no other."""

    images: list[_Image] | None = None
    categories: list[_Category] | None = None
    annotations: list[msgspec.Raw] | None = None
    annotation: list[msgspec.Raw] | None = None  # As HIT-UAV spells it.


_decode_row = msgspec.json.Decoder(_Annotation, strict=False).decode  # Numbers in quotes are numbers too.


def is_in(tree: Tree) -> bool:
    return bool(_files(tree))


def holds_annotations(file: Path) -> bool:
    start = head(file, 2**20)
    return start.lstrip().startswith("{") and _TELLING_KEY.search(start) is not None


def read(tree: Tree, into: Collector) -> None:
    files = [(file, split_of(file, tree.root)) for file in _files(tree) or [tree.path] * tree.is_file]
    check_split(into.split, (split for _, splits in files for split in splits), tree.path)
    files = [(file, splits) for file, splits in files if into.wants(splits)]
    if len(files) > 1 and len({splits for _, splits in files if splits}) < len(files):
        names = ", ".join(str(file.relative_to(tree.root)) for file, _ in files[:10])
        raise DatasetError(f"{tree.path} has COCO files that are not one for each split: {names}; give the path of one")
    for file, splits in files:
        _read_file(file, splits, into)


def _files(tree: Tree) -> list[Path]:
    found = tree.ending(".json", ".json.gz", *[".gz"] * tree.is_file)
    if tree.is_file:
        return [tree.path] if found else []
    # A folder of many JSON files has one for each image, in some other format.
    files = [folder / name for folder, names in found.items() for name in names[:100]]
    files = [file for file in files if holds_annotations(file)]
    # COCO's own folder also has captions and keypoints for the same images.
    if any(file.name.startswith("instances") for file in files):
        others = ("captions", "person_keypoints", "panoptic", "stuff", "image_info")
        return [file for file in files if not file.name.startswith(others)]
    return files


def _read_file(file: Path, splits: tuple[str, ...], into: Collector) -> None:
    content = _decode(file)
    annotations = content.annotation if content.annotations is None else content.annotations
    if content.images is None or annotations is None or content.categories is None:
        missing = "images" if content.images is None else "annotations" if annotations is None else "categories"
        raise DatasetError(f"{file} has no list of {missing!r}, so it is not COCO detection JSON; {READABLE}")
    labels = _add_classes(file, content.categories, into)
    images = _add_images(file, content.images, splits, into)
    for start in into.tracked(range(0, len(annotations), _CHUNK), f"Reading {file.name}"):
        rows, positions = _decode_rows(file, annotations[start : start + _CHUNK], start + 1, into)
        _add_rows(file, rows, positions, images, labels, into)


def _decode_rows(
    file: Path, chunk: list[msgspec.Raw], first: int, into: Collector
) -> tuple[list[_Annotation], Sequence[int]]:
    """The well-formed annotations, and their positions in the file."""
    with suppress(*_ROW_ERRORS):
        return list(map(_decode_row, chunk)), range(first, first + len(chunk))
    rows, positions = [], []
    for position, raw in enumerate(chunk, first):
        try:
            rows.append(_decode_row(raw))
            positions.append(position)
        except _ROW_ERRORS as error:
            fault = BadRow("not_a_number" if "$.bbox[" in str(error) else "malformed", str(error))
            into.reject(file, _place(_id_of(raw), position), fault)
    return rows, positions


def _add_rows(
    file: Path,
    rows: list[_Annotation],
    positions: Sequence[int],
    images: dict[Id, int],
    labels: dict[Id, int],
    into: Collector,
) -> None:
    image = np.array([images.get(row.image_id, -1) for row in rows], np.int64)
    label = np.array([labels.get(row.category_id, -1) for row in rows], np.int64)
    place = np.array(list(map(_place, [row.id for row in rows], positions)), np.int64)
    marks = np.array([(CROWD if row.iscrowd else 0) | (IGNORED if row.ignore else 0) for row in rows], np.int64)
    boxes = np.fromiter(chain.from_iterable([row.bbox for row in rows]), np.float64, 4 * len(rows)).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    known = (image >= 0) & (label >= 0)
    for index in np.flatnonzero(~known).tolist():
        if image[index] < 0:
            fault = BadRow("unknown_image", f"no image has the id {quoted(rows[index].image_id)}")
        else:
            fault = BadRow("unknown_class", f"no category has the id {quoted(rows[index].category_id)}")
        into.reject(file, int(place[index]), fault)
    into.add_boxes(image[known], place[known], label[known], boxes[known], marks[known])


def _place(id: object, position: int) -> int:
    return id if type(id) is int and 0 <= id < 2**63 else -position


def _id_of(raw: msgspec.Raw) -> object:
    try:
        return msgspec.json.decode(raw, type=_Identity).id
    except _ROW_ERRORS:
        return None


def _decode(file: Path) -> _File:
    # Polygons are most of a COCO file, and are never held. One that spans two blocks stays, which does no harm.
    slim = bytearray()
    for block in read_blocks(file, MAX_JSON_BYTES):
        slim += _POLYGONS.sub(b'"":0', block)
    try:
        return _parse(file, slim)
    except msgspec.DecodeError:
        del slim
    # Python's json module writes NaN, which JSON lacks: it should cost its own row only.
    # The polygons stay this time, so that an error's line is the file's.
    text = _NOT_JSON_NUMBERS.sub(b"null", read_bytes(file, MAX_JSON_BYTES))
    try:
        return _parse(file, text)
    except msgspec.DecodeError as error:
        byte = re.search(r" \(byte (\d+)\)", str(error))
        place = Source(file, "line", text.count(b"\n", 0, int(byte[1]) if byte else None) + 1)
        cause = str(error).replace(byte[0], "") if byte else error
        raise DatasetError(f"{place}: this is not valid JSON in UTF-8: {cause}") from None


def _parse(file: Path, text: bytes | bytearray) -> _File:
    start = len(codecs.BOM_UTF8) * text.startswith(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(memoryview(text)[start:], type=_File)
    except msgspec.ValidationError as error:
        raise DatasetError(f"{file} is not COCO detection JSON: {error}; {READABLE}") from None
    except UnicodeDecodeError as error:
        raise DatasetError(f"{file}: {quoted(error.object)} is not UTF-8 text; save the file as UTF-8") from None
    except RecursionError:
        raise DatasetError(f"{file} is nested deeper than Python's recursion limit") from None


def _add_classes(file: Path, categories: list[_Category], into: Collector) -> dict[Id, int]:
    """Each id's label, in the order of the ids."""
    names: dict[Id, str] = {}
    for category in categories:
        name = str(category.id if category.name is None else category.name)
        if names.setdefault(category.id, name) != name:
            both = f"{quoted(names[category.id])} and {quoted(name)}"
            raise DatasetError(f"{file}: the categories {both} have the same id, {quoted(category.id)}")
    ids = sorted(names, key=lambda id: (len(id), id) if isinstance(id, str) else (-1, id))
    ordered = [names[id] for id in ids]
    if into.class_names and into.class_names != ordered:
        raise DatasetError(f"{file} has other categories than the files before it; read one split (--split) at a time")
    into.class_names = ordered
    return _in_either_spelling({id: label for label, id in enumerate(ids)})


def _add_images(file: Path, images: list[_Image], splits: tuple[str, ...], into: Collector) -> dict[Id, int]:
    """Each id's index."""
    home = Path(os.path.abspath(file.parent))
    title = file.name.partition(".")[0].rpartition("_")[2]  # "val2017" of "instances_val2017.json".
    inner = [f"images/{title}", title, "images", "JPEGImages", "data", ""]
    folders = into.finder.existing(base / name for base in (home, home.parent) for name in inner)
    if not any("/" in image.name or "\\" in image.name for image in images):
        folders = list(filter(into.finder.stems, folders))  # Saves trying each of them for each image.
    index: dict[Id, int] = {}
    seen: dict[Id, _Image] = {}
    for image in images:
        if seen.setdefault(image.id, image) is image:
            path = into.finder.find(folders, image.name)
            index[image.id] = into.add_image(image.name, file, splits, path, valid_size(image.height, image.width))
        elif seen[image.id] == image:
            into.note("duplicate_image", Source(file), f"the image {quoted(image.id)} is listed twice; it is read once")
        else:
            raise DatasetError(
                f"{file}: two different images have the id {quoted(image.id)}, so its boxes are ambiguous"
            )
    return _in_either_spelling(index)


def _in_either_spelling(by_id: dict[Id, int]) -> dict[Id, int]:
    """Converters write an id as 7 in one list and as "7" in another."""
    others: dict[Id, int] = {
        int(id) if isinstance(id, str) and id.isdecimal() and len(id) < 20 else str(id): value
        for id, value in by_id.items()
    }
    return others | by_id
