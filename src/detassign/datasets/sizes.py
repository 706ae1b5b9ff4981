"""Image sizes that the user supplies."""

import csv
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import Any

from detassign.datasets.files import exists, read_list
from detassign.datasets.findings import DatasetError, quoted
from detassign.datasets.images import stem_of

Size = tuple[int, int]  # (height, width)
ImageSizes = int | Sequence[int] | str | os.PathLike[str] | Mapping[str, Sequence[int]]

MAX_SIDE = 2**24

_THOUSANDS = re.compile(r"\.000\b")  # 2.000 may be two thousand.
_NAME_COLUMNS = ("name", "filename", "file_name", "file", "image", "image_name")


@lru_cache(maxsize=4096)
def valid_size(height: Any, width: Any) -> Size | None:
    """The size if both sides are whole numbers above 0, or text that spells them."""
    try:
        sides = float(height), float(width)
    except (TypeError, ValueError, OverflowError):
        return None
    return (int(sides[0]), int(sides[1])) if all(0 < s <= MAX_SIDE and s.is_integer() for s in sides) else None


def size_lookup(given: ImageSizes | None) -> Callable[[str], Size | None]:
    """A function from an image's name to its size."""
    if given is None:
        return lambda name: None
    if isinstance(given, str) and (written := re.fullmatch(r"\s*(\d+)\s*(?:[xX\u00d7]\s*(\d+)\s*)?", given)):
        given = (int(written[2] or written[1]), int(written[1]))
    if isinstance(given, str | os.PathLike):
        table = _read_table(Path(given).expanduser())
    elif isinstance(given, Mapping):
        table = {_key(name): _checked(f"image_sizes[{name!r}]", size) for name, size in given.items()}
    else:
        size = _checked("image_sizes", given)
        return lambda name: size
    return lambda name: table.get(_key(name)) or table.get(_key(name).rpartition("/")[2])


def _key(name: str) -> str:
    return stem_of(name.replace("\\", "/"))


def _checked(name: str, given: Any) -> Size:
    try:
        size = valid_size(*((given, given) if isinstance(given, Real) else given))
    except TypeError:
        size = None
    if size is None:
        raise DatasetError(f"{name} is {quoted(given)}; expected (height, width), whole numbers above 0")
    return size


def _read_table(file: Path) -> dict[str, Size]:
    if not exists(file) or file.is_dir():
        raise DatasetError(f"image_sizes is {str(file)!r}; expected a size such as 1920x1080, or an existing CSV file")
    lines = read_list(file)
    start, delimiter, columns = _find_header(file, lines)
    table: dict[str, Size] = {}
    for number, line in lines[start + 1 :]:
        cells = _cells(file, number, line, delimiter)
        if not any(cells):
            continue
        name, height, width = (cells[column] if column < len(cells) else "" for column in columns)
        size = valid_size(height, width)
        if size is None or not name or _THOUSANDS.search(f"{height} {width}"):
            raise DatasetError(
                f"{file}, line {number}: {quoted(line)} does not give a name, and a width and height in whole pixels"
            )
        if table.setdefault(_key(name), size) != size:
            raise DatasetError(f"{file}, line {number}: {quoted(name)} has another size on an earlier line")
    return table


def _find_header(file: Path, lines: list[tuple[int, str]]) -> tuple[int, str, list[int]]:
    """The header's index, its delimiter, and the columns of the name, the height and the width."""
    for index, (number, line) in enumerate(lines[:20]):
        for delimiter in ",;\t":
            cells = [cell.lower().replace(" ", "_") for cell in _cells(file, number, line, delimiter)]
            wanted = [next((name for name in _NAME_COLUMNS if name in cells), "name"), "height", "width"]
            if all(cells.count(name) == 1 for name in wanted):
                return index, delimiter, [cells.index(name) for name in wanted]
    raise DatasetError(f"{file} has no header with the columns name, width and height, once each")


def _cells(file: Path, number: int, line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error as error:
        raise DatasetError(f"{file}, line {number}: {error}") from None
