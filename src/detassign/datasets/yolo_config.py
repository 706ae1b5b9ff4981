"""What a YOLO set says about itself: in `data.yaml`, in Darknet's `obj.data`, or in a list of class names alone."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from detassign.datasets.files import MAX_CONFIG_BYTES, MAX_NESTING, Tree, head, list_folder, read_text, too_deep
from detassign.datasets.findings import READABLE, DatasetError, quoted
from detassign.datasets.splits import SPLITS, canonical

MAX_CLASSES = 100_000

_TELLING_KEY = re.compile(r"""(?:^|[\r\n{,])[ \t]*["']?(?:names|nc)["']?[ \t]*[:=]""")
_USUAL_NAMES = ("data.yaml", "obj.data")
_NOTHING = ("", "~", "null", "Null", "NULL", "None")


class Config(NamedTuple):
    file: Path | None
    bases: list[Path]  # The folders that paths may be relative to.
    splits: dict[str, list[str]]  # Folders of images, or files that list images.
    class_names: dict[int, str]
    has_keypoints: bool = False


def config_files(tree: Tree) -> list[Path]:
    """The descriptions that lie highest in the tree."""
    files = [folder / name for folder, names in tree.ending(".yaml", ".yml", ".data").items() for name in names]
    files = [file for file in files if tree.is_file or _TELLING_KEY.search(head(file, 2**16))]
    top = min((len(file.parts) for file in files), default=0)
    return [file for file in files if len(file.parts) == top]


def read_config(tree: Tree) -> Config:
    files = config_files(tree) or [tree.root / name for name in tree.folders[tree.root] if name in _USUAL_NAMES]
    if len(files) > 1:
        raise DatasetError(f"{tree.path} has several descriptions: {', '.join(map(str, files))}; give the path of one")
    if not files:
        return Config(None, [], {}, _names_beside(tree))
    file = files[0]
    settings = _read_darknet(file) if file.suffix.lower() == ".data" else _read_yaml(file)
    settings = {key: value for key, value in settings.items() if value not in _NOTHING}
    home = Path(os.path.abspath(file.parent))
    bases = [home / path.replace("\\", "/") for path in _texts(file, "path", settings.get("path", []))] + [home]
    splits = {canonical(key): _texts(file, key, value) for key, value in settings.items() if canonical(key) in SPLITS}
    if not splits and "names" not in settings:
        raise DatasetError(f"{file} has none of the keys train, val, test and names of a YOLO set; {READABLE}")
    names = _class_names(file, settings, bases) or ({} if tree.is_file else _names_beside(tree))
    return Config(file, bases, splits, names, "kpt_shape" in settings)


def shortened(written: str, bases: list[Path]) -> list[Path]:
    """Where a path may lead: as written, and then without its first parts, since sets are moved after export."""
    path = Path(written.replace("\\", "/"))
    tails = [Path(*path.parts[start:]) for start in range(1, len(path.parts))]
    if canonical(path.parent.name) in SPLITS:  # "images" without its "val" may be another split's.
        tails = tails[:-1]
    return [Path(os.path.normpath(base / tail)) for tail in (path, *tails) for base in bases]


def _read_yaml(file: Path) -> dict[str, Any]:
    text = read_text(file, MAX_CONFIG_BYTES)
    try:
        # The base loader builds only text, lists and mappings: no tag can run code, and a class named "no" stays so.
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise too_deep(file)
        settings = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file}, line {mark.line + 1}" if mark else file
        raise DatasetError(f"{place}: this is not valid YAML: {getattr(error, 'problem', error)}") from None
    return settings if isinstance(settings, dict) else {}


def _read_darknet(file: Path) -> dict[str, Any]:
    pairs = (line.partition("#")[0].partition("=") for line in read_text(file, MAX_CONFIG_BYTES).splitlines())
    settings = {key.strip(): value.strip() for key, _, value in pairs}
    return settings | {"nc": settings.get("classes", "")}


def _texts(file: Path, key: str, value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise DatasetError(f"{file}: {key} must be text, or a flat list of it")
    return items


def _class_names(file: Path, settings: dict[str, Any], bases: list[Path]) -> dict[int, str]:
    given = settings.get("names", [])
    if isinstance(given, str):
        found = next(filter(os.path.isfile, shortened(given, bases)), None)
        if found is None:
            raise DatasetError(f"{file}: names is {quoted(given)}; expected a list, or an existing file of names")
        names = _read_names(found)
    elif isinstance(given, dict):
        labels = [_whole(file, "a key of names", key) for key in given]
        names = dict(zip(labels, _texts(file, "names", list(given.values())), strict=True))
    else:
        names = dict(enumerate(_texts(file, "names", given)))
    if "nc" not in settings:
        return names
    count = _whole(file, "the number of classes", _texts(file, "nc", [settings["nc"]])[0])
    if names and count != len(names):
        raise DatasetError(f"{file}: the number of classes is {count}, but there are {len(names)} names")
    return names or {label: str(label) for label in range(count)}


def _whole(file: Path, what: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) > MAX_CLASSES:
        raise DatasetError(f"{file}: {what} is {quoted(text)}; expected a whole number up to {MAX_CLASSES:,}")
    return int(text)


def _names_beside(tree: Tree) -> dict[int, str]:
    """From `classes.txt` or `*.names`, in the tree or beside the `labels` folder that it starts at."""
    folders = dict(tree.folders)
    if tree.is_file:
        folders[tree.root] = list_folder(tree.root)[0]
    if (root := Path(os.path.abspath(tree.root))).name.lower() == "labels":
        folders[root.parent] = list_folder(root.parent)[0]
    files = [
        folder / name
        for folder, names in folders.items()
        for name in names
        if name.lower() == "classes.txt" or name.lower().endswith(".names")
    ]
    lists = [_read_names(file) for file in files]
    for file, names in zip(files, lists, strict=True):
        if names != lists[0]:
            raise DatasetError(f"{files[0]} and {file} list different classes; remove one, or write a data.yaml")
    return lists[0] if lists else {}


def _read_names(file: Path) -> dict[int, str]:
    lines = map(str.strip, read_text(file, MAX_CONFIG_BYTES).splitlines())
    return dict(enumerate(filter(None, lines)))
