"""The CSV output."""

import csv
import io
from typing import Any, BinaryIO

import numpy as np

from detassign.audit.outputs.places import sources
from detassign.audit.placing import Floats
from detassign.audit.report import Audit
from detassign.audit.results import CAUSES, Result
from detassign.text import printable

_CHUNK = 50_000
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # Spreadsheets accept the full-width signs too.


def write(audit: Audit, file: BinaryIO) -> None:
    dataset, rows = audit.dataset, audit.results[0].rows
    images, classes = (list(map(_inert, names)) for names in (dataset.image_names, dataset.class_names))
    for first in range(0, len(rows), _CHUNK):
        part = slice(first, first + _CHUNK)
        own = rows[part]
        columns: dict[str, list[Any]] = {
            "row": own.tolist(),
            "image": [images[image] for image in dataset.image.numpy()[own].tolist()],
            "source": list(map(_inert, sources(dataset, own))),
            "class": [classes[label] for label in dataset.labels.numpy()[own].tolist()],
            **dict(zip(("x1", "y1", "x2", "y2"), _pixels(dataset.boxes.numpy()[own]), strict=True)),
        }
        for result in audit.results:
            prefix = "scaled " * result.augmented + "rotated " * result.trial.placed.rotated
            sides = (f"{prefix}width", f"{prefix}height")
            columns.update(zip(sides, _pixels(result.sides[part]), strict=True))
            columns |= {_inert(f"{result.name} {name}"): values for name, values in _outcome(result, part).items()}
        text = io.StringIO()
        # Text is always quoted, so that it stays one cell where a spreadsheet splits at semicolons.
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([list(columns)] if first == 0 else [])
        writer.writerows(zip(*columns.values(), strict=True))
        file.write(text.getvalue().encode())


def _outcome(result: Result, part: slice) -> dict[str, list[Any]]:
    keys = ["", *(cause.key for cause in CAUSES)]
    return {
        "positives": result.level_positives[part].sum(1).tolist(),
        "target": [float(f"{value:.4g}") for value in result.target[part].tolist()],
        "weight": [float(f"{value:.4g}") for value in result.weight[part].tolist()],
        "cause": [keys[cause] for cause in result.cause[part].tolist()],
        "neighbour": ["" if row < 0 else row for row in result.neighbour[part].tolist()],
    }


def _pixels(values: Floats) -> list[list[float]]:
    columns: list[list[float]] = values.astype(np.float64).round(2).T.tolist()
    return columns


def _inert(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from taking the cell for a formula."""
    shown = printable(text)
    return f"'{shown}" if shown.lstrip().startswith(_FORMULA_STARTS) else shown
