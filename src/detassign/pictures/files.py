"""Saves figures. Importing this does not load Matplotlib, so a destination can be checked before any work."""

from __future__ import annotations

import errno
import os
import secrets
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


def check_destination(path: Path) -> None:
    """Raises `OSError` if a picture cannot be saved at `path`. Leaves nothing behind."""
    target = _target(path)
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "it is a folder" if target.is_dir() else "it is not a regular file", str(path))
    if path.suffix.lower() not in SUFFIXES:
        raise OSError(errno.EINVAL, f"the name must end in one of {', '.join(SUFFIXES)}", str(path))
    if not target.parent.is_dir():
        raise OSError(errno.ENOENT, f"there is no folder {target.parent}", str(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "the file is read-only", str(path))
    tempfile.TemporaryFile(dir=target.parent).close()


def save(figure: Figure, path: Path) -> None:
    """Writes the whole picture in the format of the suffix, or leaves `path` as it was."""
    check_destination(path)
    target = _target(path)
    # Not from tempfile, whose files only their owner can read.
    partial = target.with_name(f".detassign-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            figure.savefig(file, format=path.suffix[1:].lower())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _target(path: Path) -> Path:
    """A link is written through, not replaced."""
    return Path(os.path.realpath(path))
