"""YOLO: `class cx cy w h`, or `class x1 y1 x2 y2 ...` for a polygon or a rotated box, as fractions of the image."""

from detassign.datasets.collector import Collector
from detassign.datasets.findings import BadRow, DatasetError, quoted
from detassign.datasets.geometry import polygon_envelope
from detassign.datasets.rows import TextTree, numbers, read_rows
from detassign.datasets.yolo_config import MAX_CLASSES, config_files, read_config
from detassign.datasets.yolo_layout import entries


def is_in(tree: TextTree) -> bool:
    return bool(config_files(tree)) or "yolo" in tree.text_formats.values()


def read(tree: TextTree, into: Collector) -> None:
    config = read_config(tree)
    rows = _Rows(into, config.class_names, config.has_keypoints)
    for entry, has_labels in into.tracked(entries(tree, config, into), "Reading labels"):
        if has_labels:
            read_rows(entry, into, rows.add)
        else:
            into.add_image(entry.name, entry.file, entry.splits, entry.image_path)
    if 2 * rows.in_pixels > len(into):
        raise DatasetError(
            f"{tree.path}: most boxes are over twice the size of the image, so they seem to be in pixels; "
            "YOLO labels are fractions of the image's width and height"
        )
    if rows.quads < len(into):
        into.forget_quads()
    into.normalised = True
    highest = rows.highest_label
    into.class_names = [config.class_names.get(n, str(n)) for n in range(max(config.class_names, default=highest) + 1)]


class _Rows:
    """Parses lines, and counts what tells how to take the set as a whole."""

    def __init__(self, into: Collector, class_names: dict[int, str], has_keypoints: bool) -> None:
        self.into, self.known, self.has_keypoints = into, class_names or range(MAX_CLASSES), has_keypoints
        self.last_known = max(class_names, default=MAX_CLASSES - 1)
        self.highest_label, self.quads, self.in_pixels = -1, 0, 0

    def add(self, image: int, number: int, line: str) -> None:
        fields = line.split()[: 5 if self.has_keypoints else None]
        if len(fields) < 5 or len(fields) % 2 == 0:
            expected = "a class and 4 numbers, or a class and 3 or more points, with spaces between"
            raise BadRow("malformed", f"{quoted(line)} has {len(fields)} fields; expected {expected}")
        written, *values = numbers(fields)
        label = int(written)
        if label != written or label not in self.known:
            raise BadRow("unknown_class", f"class {written:g} is not among the classes 0..{self.last_known}")
        if label > self.highest_label:
            self.highest_label = label
        if len(values) == 4:
            cx, cy, w, h = values
            self.in_pixels += w > 2 and h > 2
            self.into.add_box(image, number, label, (cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2))
        elif len(values) == 8:
            self.quads += 1
            self.into.add_quad(image, number, label, values)
        else:
            self.into.add_box(image, number, label, polygon_envelope(values))
