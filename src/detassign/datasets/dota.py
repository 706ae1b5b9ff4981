"""DOTA: `x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]` in pixels, after optional header lines."""

from detassign.datasets.collector import DIFFICULT, Collector
from detassign.datasets.findings import BadRow, quoted
from detassign.datasets.rows import TextTree, is_number, label_files, lines_of, numbers, read_rows, split_fields

_HEADERS = ("imagesource:", "gsd:", "acquisition")


def is_in(tree: TextTree) -> bool:
    return "dota" in tree.text_formats.values()


def read(tree: TextTree, into: Collector) -> None:
    def add_row(image: int, number: int, line: str) -> None:
        if line.lower().startswith(_HEADERS):
            return
        fields = split_fields(line)
        if not _has_class(fields):
            raise BadRow("malformed", f"{quoted(line)} is not 8 coordinates, a class name and a difficulty")
        label = into.label_of(fields[8])
        into.add_quad(image, number, label, numbers(fields[:8]), DIFFICULT * any(numbers(fields[9:])))

    for label in into.tracked(label_files(tree, into), "Reading labels"):
        if into.wants(label.splits):
            read_rows(label, into, add_row)
            continue
        for _, line in lines_of(label.file):  # A class has the same label in every split.
            if _has_class(fields := split_fields(line)):
                into.label_of(fields[8])


def _has_class(fields: list[str]) -> bool:
    return len(fields) in (9, 10) and not is_number(fields[8])
