"""Saves figures. Importing this does not load Matplotlib, so a destination can be checked before any work."""

from __future__ import annotations

import errno
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detassign.files import check_writable, written_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


def check_destination(path: Path) -> None:
    """Raises `OSError` if a picture cannot be saved at `path`. Leaves nothing behind."""
    check_writable(path)
    if path.suffix.lower() not in SUFFIXES:
        raise OSError(errno.EINVAL, f"the name must end in one of {', '.join(SUFFIXES)}", str(path))


def save(figure: Figure, path: Path) -> None:
    """Writes the whole picture in the format of the suffix, or leaves `path` as it was."""
    check_destination(path)
    with written_whole(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # An image's name may be in any script.
        # The other formats name their maker already. It tells an earlier picture from a data set's photograph.
        kind = path.suffix[1:].lower()
        options: dict[str, Any] = {"pil_kwargs": {"comment": "Matplotlib"}} if kind in ("jpg", "jpeg") else {}
        figure.savefig(file, format=kind, **options)
