"""The names of splits."""

import re
from collections.abc import Iterable
from pathlib import Path

from detassign.datasets.findings import DatasetError

SPLITS = ("train", "val", "test")

_WORD = re.compile(r"(?<![a-z])(trainval|train|val|test)(?:ing|id|idation)?(?![a-z])")


def canonical(name: str) -> str:
    """One spelling for "val", "Valid" and "validation"."""
    word = _WORD.fullmatch(name.lower())
    return word[1] if word else name


def split_of(path: Path, root: Path) -> tuple[str, ...]:
    """The split that the path names below the root, as in `labels/train2017`, or nothing."""
    return tuple(_WORD.findall(path.relative_to(root).as_posix().lower())[-1:])


def check_split(split: str | None, available: Iterable[str], path: Path) -> None:
    names = sorted(set(available))
    if split is not None and split not in names:
        offer = f"it has {', '.join(names)}" if names else "it has no splits, so leave out split (--split)"
        raise DatasetError(f"{path} has no split {split!r}; {offer}")
