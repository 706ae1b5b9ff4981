"""Listing and reading files, within limits."""

import gzip
import os
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path

from detassign.datasets.findings import DatasetError

MAX_JSON_BYTES = 32 * 2**30
MAX_LIST_BYTES = 2**30  # Lists of images, and of their sizes.
MAX_LABEL_BYTES = 64 * 2**20  # The annotations of one image.
MAX_CONFIG_BYTES = 4 * 2**20
MAX_EXPANSION = 300  # Annotations shrink 5 to 50 times under gzip, and a bomb 1,000 times.
MAX_NESTING = 100
MAX_FILES = 50_000_000

_BLOCK = 2**20
_READ_ERRORS = (OSError, EOFError, zlib.error)


class Tree:
    """The files under a folder, or one file alone: `folders` has each folder's sorted file names."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_file = path, path.is_file()
        self.root = path.parent if self.is_file else path
        self.folders: dict[Path, list[str]] = {}
        self._count = 0
        if self.is_file:
            self.folders[self.root] = [path.name]
        else:
            self._walk(path, ())

    def _walk(self, folder: Path, above: tuple[str, ...]) -> None:
        real = os.path.realpath(folder)
        if real in above:  # A link back up.
            return
        if len(above) > MAX_NESTING:
            raise too_deep(self.path)
        self.folders[folder], inner = list_folder(folder)
        self._count += len(self.folders[folder])
        if self._count > MAX_FILES:
            raise DatasetError(f"{self.path} holds more than {MAX_FILES:,} files, which is the limit")
        for name in inner:
            self._walk(folder / name, (*above, real))

    def ending(self, *suffixes: str) -> dict[Path, list[str]]:
        """By folder, the names with one of these lower-case endings."""
        found = {
            folder: [name for name in names if name.lower().endswith(suffixes)]
            for folder, names in self.folders.items()
        }
        return {folder: names for folder, names in found.items() if names}


def exists(path: Path, as_folder: bool = False) -> bool:
    """Unlike `os.path.exists`, it does not take a place that may not be entered for one that is not there."""
    try:
        return stat.S_ISDIR(path.stat().st_mode) or not as_folder
    except PermissionError as error:
        raise _unreadable(path, error) from None
    except (OSError, ValueError):  # Paths come from users' files, and may be anything.
        return False


def list_folder(folder: str | Path) -> tuple[list[str], list[str]]:
    """Its files and its folders, sorted, without hidden ones."""
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not entry.name.startswith((".", "__MACOSX"))]
        return sorted(e.name for e in entries if e.is_file()), sorted(e.name for e in entries if e.is_dir())
    except OSError as error:
        raise _unreadable(folder, error) from None


def read_blocks(file: Path, limit: int) -> Iterator[bytes]:
    """The file in pieces, unpacked if its name ends in `.gz`."""
    try:
        with open(file, "rb", buffering=0) as stream:
            size = os.fstat(stream.fileno()).st_size
            if size > limit:
                raise DatasetError(f"{file} has {size:,} bytes; the limit for such a file is {limit:,}")
            if not _is_packed(file):
                while block := stream.read(min(size + 1, _BLOCK)):
                    yield block
                return
            limit = min(limit, max(MAX_EXPANSION * size, MAX_LABEL_BYTES))
            with gzip.open(stream) as unpacked:
                while block := unpacked.read(_BLOCK):
                    if unpacked.tell() > limit:
                        raise DatasetError(f"{file} unpacks to more than {limit:,} bytes, the limit for its {size:,}")
                    yield block
    except _READ_ERRORS as error:
        raise _unreadable(file, error) from None


def read_bytes(file: Path, limit: int) -> bytes:
    return b"".join(read_blocks(file, limit))


def read_text(file: Path, limit: int) -> str:
    try:
        return read_bytes(file, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DatasetError(f"{file}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None


def read_list(file: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    lines = enumerate(read_text(file, MAX_LIST_BYTES).splitlines(), 1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def head(file: Path, size: int) -> str:
    """The start of any file as text, to recognise it by."""
    try:
        with gzip.open(file) if _is_packed(file) else open(file, "rb") as stream:
            return stream.read(size).decode("utf-8-sig", "replace")
    except _READ_ERRORS as error:
        raise _unreadable(file, error) from None


def too_deep(path: Path) -> DatasetError:
    return DatasetError(f"{path} is nested more than {MAX_NESTING} levels deep, which is the limit")


def _is_packed(file: Path) -> bool:
    return file.name.lower().endswith(".gz")


def _unreadable(path: str | Path, error: Exception) -> DatasetError:
    return DatasetError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}")
