"""Keeps compiled code on disk, under a name that changes whenever the code would."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = hashlib.sha256(_SOURCES).hexdigest()


def compile_cached(decorator: Callable[..., Any], function: Any, description: str = "", **names: object) -> Any:
    """Compiles `function` with further global `names`, which `description` must determine.

    Numba itself notices changes to the function's own file only. A name for each variant also gives it cache files of
    its own, so that processes which compile different variants at once cannot mix them up.
    """
    variant = FunctionType(function.__code__, function.__globals__ | names)
    digest = hashlib.sha256((_VERSION + description).encode()).hexdigest()[:32]
    variant.__name__ = variant.__qualname__ = f"{function.__name__}_{digest}"
    try:
        return decorator(cache=True)(variant)
    except (RuntimeError, OSError):  # Numba found no folder to write in, or the disk is full.
        return decorator(cache=False)(variant)
