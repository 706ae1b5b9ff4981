"""The formats with one text file for each image and one line for each box: telling them apart, and their lines."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from detassign.datasets.collector import Collector
from detassign.datasets.files import MAX_LABEL_BYTES, Tree, head, read_text
from detassign.datasets.findings import BadRow, quoted
from detassign.datasets.splits import check_split, split_of

_USUAL_FOLDER = {"yolo": "labels", "visdrone": "annotations", "dota": "labeltxt"}
_OTHER_TEXT = re.compile(r"(classes|labels|train|val|valid|trainval|test|licen[cs]e|readme.*)\.txt", re.IGNORECASE)
_COMMENT = re.compile(r"(?<!\S)#(?!\S)[^\r\n]*")  # The space tells it from a spreadsheet's #N/A.
_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_SAMPLE_FILES, _SAMPLE_BYTES, _SAMPLE_LINES = 10, 2**16, 20


class LabelFile(NamedTuple):
    name: str
    file: Path
    splits: tuple[str, ...]
    image_path: str | None


class TextTree(Tree):
    """A tree that knows the format of each folder of text files."""

    @cached_property
    def text_formats(self) -> dict[Path, str | None]:
        """The format that most lines at the start of a folder's files have."""
        formats = {}
        for folder, names in self.ending(".txt").items():
            samples = filter(None, (_formats_of_lines(folder / name) for name in names))
            votes = Counter(format for sample in islice(samples, _SAMPLE_FILES) for format in sample if format)
            formats[folder] = max(votes, key=votes.__getitem__, default=None)
        return formats

    def label_folders(self, format: str) -> dict[Path, list[str]]:
        """Folders of this format, and those that have its usual name and no telling line, such as empty ones."""
        texts = self.ending(".txt")
        chosen = [
            folder
            for folder, found in self.text_formats.items()
            if found == format
            or (found is None and _USUAL_FOLDER[format] in map(str.lower, folder.relative_to(self.root).parts))
        ]
        if not chosen and self.root in texts:  # The user has named the format and the very folder.
            chosen = [self.root]
        return {folder: label_names(folder, texts[folder]) for folder in chosen}


def label_names(folder: Path, names: list[str]) -> list[str]:
    """Without the class lists, image lists and notes that lie among label files."""
    return [name for name in names if not _OTHER_TEXT.fullmatch(name) or any(_formats_of_lines(folder / name))]


def label_files(tree: TextTree, into: Collector) -> list[LabelFile]:
    """The label files of all splits."""
    files = []
    for folder, names in tree.label_folders(into.format).items():
        splits, places = split_of(folder, tree.root), into.finder.folders_for(folder, _USUAL_FOLDER[into.format])
        for name in names:
            stem = os.path.splitext(name)[0]
            files.append(LabelFile(stem, folder / name, splits, into.finder.find(places, stem)))
    check_split(into.split, (split for file in files for split in file.splits), tree.path)
    return files


def lines_of(file: Path) -> list[tuple[int, str]]:
    """Numbered from 1, without blank lines and comments."""
    return _without_blanks(read_text(file, MAX_LABEL_BYTES))


def _without_blanks(text: str) -> list[tuple[int, str]]:
    lines = map(str.strip, (_COMMENT.sub("", text) if "#" in text else text).splitlines())
    return [pair for pair in enumerate(lines, 1) if pair[1]]


def read_rows(label: LabelFile, into: Collector, add_row: Callable[[int, int, str], None]) -> None:
    """Adds the image, and calls `add_row(image, line number, line)`, which may raise `BadRow`."""
    image = into.add_image(label.name, label.file, label.splits, label.image_path)
    for number, line in lines_of(label.file):
        try:
            add_row(image, number, line)
        except BadRow as row:
            into.reject(label.file, number, row)


def split_fields(line: str) -> list[str]:
    """At commas, semicolons or white space. An empty field stays, except at the end."""
    return _SEPARATOR.split(line.replace('"', "").rstrip(",; \t"))


def numbers(fields: Sequence[str]) -> list[float]:
    try:
        values = list(map(float, fields))
        if math.isfinite(sum(values)):
            return values
    except ValueError:
        pass
    culprit = next((field for field in fields if not is_number(field)), fields[0])
    raise BadRow("not_a_number", f"{quoted(culprit)} is not a finite number")


def is_number(field: str) -> bool:
    try:
        return math.isfinite(float(field))
    except ValueError:
        return False


def _formats_of_lines(file: Path) -> list[str | None]:
    return [_format_of_line(line) for _, line in _without_blanks(head(file, _SAMPLE_BYTES))[:_SAMPLE_LINES]]


def _format_of_line(line: str) -> str | None:
    fields = split_fields(line)
    numeric = [is_number(field) for field in fields]
    if len(fields) in (9, 10) and all(numeric[:8]) and not numeric[8]:
        return "dota"
    if not all(numeric):
        return None
    if len(fields) >= 5 and fields == line.split():
        fractions = "." in line and all(abs(float(field)) <= 2 for field in fields[1:5])
        if fractions or len(fields) == 5 or set(fields[1:]) <= {"0", "1"}:
            return "yolo"
    return "visdrone" if len(fields) == 8 else None
