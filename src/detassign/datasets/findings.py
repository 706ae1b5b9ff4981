"""What can be wrong with a data set: errors, which stop the reading, and findings, which do not."""

from pathlib import Path
from typing import Literal, NamedTuple

READABLE = (
    "detassign reads COCO JSON (also gzipped), YOLO (data.yaml, Darknet or bare folders), Pascal VOC XML, "
    "VisDrone and DOTA"
)

Kind = Literal[
    # The row is left out.
    "malformed",
    "not_a_number",
    "unknown_class",
    "unknown_image",
    # The row is kept.
    "swapped_corners",
    "no_area",
    "outside_image",
    "partly_outside",
    "duplicate",
    # About a file, an image or a split.
    "duplicate_image",
    "unreadable_image",
    "missing_file",
    "skipped_file",
    "unlisted_split",
]


class DatasetError(ValueError):
    """A data set cannot be read. The message names the cause and the place."""


class Source(NamedTuple):
    """A place in a file: `unit` is "line", "object", "id" or "annotation", and empty for the whole file."""

    file: Path
    unit: str = ""
    number: int = 0

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.number}" if self.unit else str(self.file)


class Finding(NamedTuple):
    """Something wrong that did not stop the reading. `row` indexes `Dataset.boxes`, or is None if it is not there."""

    kind: Kind
    source: Source
    message: str
    row: int | None = None

    def __str__(self) -> str:
        return f"{self.source}: {self.message}"


class BadRow(Exception):
    """Raised while one row is parsed, to leave it out with a finding."""

    def __init__(self, kind: Kind, message: str) -> None:
        self.kind, self.message = kind, message


def quoted(text: object) -> str:
    """Text from a file, short and with control characters escaped."""
    shown = repr(text)
    return shown if len(shown) <= 80 else shown[:77] + "..."
