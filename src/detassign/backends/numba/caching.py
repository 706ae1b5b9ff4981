"""Keeps compiled code on disk, under a name that changes whenever the code would, where no other user can change it."""

import hashlib
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FunctionType
from typing import Any

from numba.core import config
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = hashlib.sha256(_SOURCES).hexdigest()
_NUMBA: Any = config  # Its settings are made at run time.


def compile_cached(decorator: Callable[..., Any], function: Any, description: str = "", **names: object) -> Any:
    """Compiles `function` with further global `names`, which `description` must determine.

    Numba itself notices changes to the function's own file only. A name for each variant also gives it cache files of
    its own, so that processes which compile different variants at once cannot mix them up.
    """
    variant = FunctionType(function.__code__, function.__globals__ | names)
    digest = hashlib.sha256((_VERSION + description).encode()).hexdigest()[:32]
    variant.__name__ = variant.__qualname__ = f"{function.__name__}_{digest}"
    # No folder may be writable, or the disk may be full. The lock is for the setting, which all threads share.
    with global_compiler_lock, suppress(RuntimeError, OSError):
        if _has_safe_folder(variant):
            return decorator(cache=True)(variant)
        with _temporary_cache():
            if _has_safe_folder(variant):
                return decorator(cache=True)(variant)
    return decorator(cache=False)(variant)


@contextmanager
def _temporary_cache() -> Iterator[None]:
    """Points Numba to a folder that this user's next process finds again. Raises `OSError` if it is not private."""
    folder = Path(tempfile.gettempdir(), "detassign" if sys.platform == "win32" else f"detassign-{os.geteuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if not _is_private(folder):
        raise PermissionError(folder)
    earlier, _NUMBA.CACHE_DIR = _NUMBA.CACHE_DIR, str(folder)
    try:
        yield
    finally:
        _NUMBA.CACHE_DIR = earlier


def _has_safe_folder(function: Any) -> bool:
    """Cached code is run as it is found. So is the package's bytecode, and the user answers for a folder they set."""
    try:
        folder = Path(FunctionCache(function).cache_path)
    except RuntimeError:  # Numba can write in none.
        return False
    is_own = folder.parent == Path(function.__code__.co_filename).parent
    is_chosen = bool(_NUMBA.CACHE_DIR) and folder.is_relative_to(_NUMBA.CACHE_DIR)
    return is_own or is_chosen or _is_private(folder)


def _is_private(folder: Path) -> bool:
    """Whether only this user and root can write in `folder`, or put another in its place."""
    if sys.platform == "win32":  # Modes mean nothing there, and the folders are in the user's profile.
        return True
    real = folder.resolve()
    for path in (folder, *folder.parents, real, *real.parents):
        status = path.lstat()
        is_open = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not stat.S_ISLNK(status.st_mode)
        # In a sticky folder, such as /tmp, others can add names but not replace ours.
        is_guarded = status.st_mode & stat.S_ISVTX and path != real
        if status.st_uid not in (0, os.geteuid()) or (is_open and not is_guarded):
            return False
    return True
