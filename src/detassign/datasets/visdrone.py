"""VisDrone-DET: `left,top,width,height,score,category,truncation,occlusion` in pixels."""

from detassign.datasets.collector import IGNORED, REGION, Collector
from detassign.datasets.findings import BadRow, quoted
from detassign.datasets.rows import TextTree, label_files, numbers, read_rows, split_fields

CLASSES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")

_REGIONS = (0, 11)  # "Ignored regions" and "others", which the benchmark does not score.


def is_in(tree: TextTree) -> bool:
    return "visdrone" in tree.text_formats.values()


def read(tree: TextTree, into: Collector) -> None:
    def add_row(image: int, number: int, line: str) -> None:
        fields = split_fields(line)
        if len(fields) != 8:
            raise BadRow("malformed", f"{quoted(line)} has {len(fields)} fields; expected 8")
        x, y, w, h, score, category = numbers(fields[:6])
        if category not in range(12):
            raise BadRow("unknown_class", f"category {category:g} is not one of 0..11")
        marks = REGION if category in _REGIONS else IGNORED * (score == 0)
        into.add_box(image, number, int(category) - 1, (x, y, x + w, y + h), marks)

    into.class_names = CLASSES
    for label in into.tracked([f for f in label_files(tree, into) if into.wants(f.splits)], "Reading labels"):
        read_rows(label, into, add_row)
