"""Files that are written whole or not at all."""

import errno
import os
import secrets
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def check_writable(path: Path) -> None:
    """Raises `OSError` if `path` cannot be written. Leaves nothing behind."""
    target = _target(path)
    with suppress(FileNotFoundError, NotADirectoryError):  # `exists` would hide the others, such as too long a name.
        mode = target.stat().st_mode
        if not stat.S_ISREG(mode):
            cause = "it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file"
            raise OSError(errno.EINVAL, cause, str(path))
        if not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "the file is read-only", str(path))
    if not target.parent.is_dir():
        raise OSError(errno.ENOENT, f"there is no folder {target.parent}", str(path))
    tempfile.TemporaryFile(dir=target.parent).close()


def check_spared(path: Path, inputs: Iterable[str | Path | None]) -> None:
    """Raises `OSError` if writing `path` would replace one of `inputs`. Only those of its name are looked up."""
    if not os.path.exists(path):
        return
    names = {path.name.lower(), _target(path).name.lower()}
    for file in inputs:
        if file and os.path.basename(file).lower() in names and os.path.exists(file) and path.samefile(file):
            raise OSError(errno.EEXIST, "it is one of the inputs", str(path))


@contextmanager
def written_whole(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` once the block has ended without an error."""
    check_writable(path)
    target = _target(path)
    # Not from tempfile, whose files only their owner can read.
    partial = target.with_name(f".detassign-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _target(path: Path) -> Path:
    """A link is written through, not replaced."""
    return Path(os.path.realpath(path))
