"""Pairs a YOLO set's images with their label files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from detassign.datasets.collector import Collector
from detassign.datasets.files import Tree, exists, list_folder, read_list
from detassign.datasets.findings import DatasetError, Source, quoted
from detassign.datasets.images import SUFFIXES, child, stem_of, swap_part
from detassign.datasets.rows import LabelFile, TextTree, label_names
from detassign.datasets.splits import SPLITS, canonical, check_split, split_of
from detassign.datasets.yolo_config import Config, shortened


class Entry(NamedTuple):
    label: LabelFile
    has_labels: bool  # An image without a label file is background.


def entries(tree: TextTree, config: Config, into: Collector) -> list[Entry]:
    """The images of the wanted splits, each once."""
    found: dict[str, Entry] = {}
    for entry in _described(config, config.file, into) if config.file and config.splits else _bare(tree, config, into):
        known = found.setdefault(str(entry.label.file), entry)
        if known is not entry:
            splits = tuple(dict.fromkeys(known.label.splits + entry.label.splits))
            found[str(entry.label.file)] = known._replace(label=known.label._replace(splits=splits))
    if found and not any(entry.has_labels for entry in found.values()):
        raise DatasetError(f"{tree.path}: no image has a label file; the first would be {next(iter(found))}")
    return list(found.values())


def _bare(tree: TextTree, config: Config, into: Collector) -> Iterator[Entry]:
    if config.file and tree.is_file:  # It gives names only.
        tree = TextTree(tree.root)
    folders = tree.label_folders("yolo")
    check_split(into.split, (split for folder in folders for split in split_of(folder, tree.root)), tree.path)
    for folder, names in folders.items():
        if into.wants(splits := split_of(folder, tree.root)):
            images = next(filter(into.finder.stems, into.finder.folders_for(folder, "labels")), str(folder))
            pairs = _Pairs(images, folder, into, names)
            for stem in pairs.labels if tree.is_file else pairs.stems():
                yield pairs.entry(stem, splits)


def _described(config: Config, file: Path, into: Collector) -> Iterator[Entry]:
    places = {
        split: [(written, _locate(written, config.bases)) for written in paths]
        for split, paths in config.splits.items()
    }
    listed = [place for pairs in places.values() for _, place in pairs if place]
    unlisted = {split: place for split, place in _siblings(listed).items() if split not in places}
    check_split(into.split, [*places, *unlisted], file)
    for split, place in unlisted.items():
        places[split] = [(str(place), place)]
        if into.split is None:
            into.note("unlisted_split", Source(file), f"{place} is not listed here; it is read as the split {split!r}")
    wanted = [(split, *pair) for split, pairs in places.items() if into.wants([split]) for pair in pairs]
    for split, written, found in wanted:
        if found is None:
            message = f"the split {split!r} is at {quoted(written)}, where there are neither images nor labels"
            if not any(place for _, _, place in wanted):
                raise DatasetError(f"{file}: {message}")
            into.note("missing_file", Source(file), message)
        elif found.is_file():
            yield from _listed(found, config.bases, split, into)
        else:
            for folder in _image_folders_under(found):
                pairs = _Pairs(str(folder), _labels_of(folder), into)
                yield from (pairs.entry(stem, (split,)) for stem in pairs.stems())


def _listed(file: Path, bases: list[Path], split: str, into: Collector) -> Iterator[Entry]:
    folders: dict[str, _Pairs | None] = {}
    for number, line in read_list(file):
        written, _, name = line.replace("\\", "/").rpartition("/")
        if written not in folders:
            folder = _locate(written, [file.parent, *bases])
            folders[written] = _Pairs(str(folder), _labels_of(folder), into) if folder else None
        pairs, stem = folders[written], stem_of(name)
        if pairs and (stem in pairs.labels or stem in pairs.images):
            yield pairs.entry(stem, (split,))
        else:
            into.note("missing_file", Source(file, "line", number), f"{quoted(line)} has neither an image nor labels")


class _Pairs:
    """One folder of images and its folder of labels. Either may be absent."""

    def __init__(self, images: str, labels: Path, into: Collector, names: list[str] | None = None) -> None:
        if names is None:
            files = list_folder(labels)[0] if os.path.isdir(labels) else []
            names = label_names(labels, [name for name in files if name.lower().endswith(".txt")])
        self._image_folder, self._label_folder = images, labels
        self.images, self.labels = into.finder.stems(images), {name[: -len(".txt")]: name for name in names}

    def stems(self) -> list[str]:
        return sorted(self.images.keys() | self.labels.keys())

    def entry(self, stem: str, splits: tuple[str, ...]) -> Entry:
        image = os.path.join(self._image_folder, self.images[stem]) if stem in self.images else None
        file = self._label_folder / self.labels.get(stem, f"{stem}.txt")
        return Entry(LabelFile(stem, file, splits, image), stem in self.labels)


def _labels_of(images: Path) -> Path:
    """The twin of a folder of images if there is one; otherwise labels lie beside the images."""
    twins = (swap_part(images, name, "labels") for name in ("images", "jpegimages"))
    return next((twin for twin in twins if twin and exists(twin, as_folder=True)), images)


def _locate(written: str, bases: list[Path]) -> Path | None:
    for place in shortened(written, bases):
        try:
            if _exists(place):
                return place
        except DatasetError:  # A path from another machine may lead into someone else's home.
            if any(place.is_relative_to(base) for base in bases):
                raise
    return None


def _exists(images: Path) -> bool:
    return exists(images) or _labels_of(images) != images


def _image_folders_under(top: Path) -> list[Path]:
    """Those that exist, and those that only their labels tell of."""
    if _labels_of(top) == top and _exists(inner := child(top, "images")):
        top = inner
    folders = {
        top / folder.relative_to(side)
        for side in {top, _labels_of(top)}
        if side.is_dir()
        for folder in Tree(side).ending(".txt", *SUFFIXES)
    }
    return sorted(folders)


def _siblings(listed: list[Path]) -> dict[str, Path]:
    """Splits that lie beside the listed ones in the same pattern, as `test/images` does beside `train/images`."""
    found = {}
    for place in listed:
        for index in range(max(len(place.parts) - 2, 0), len(place.parts)):
            if canonical(place.parts[index]) in SPLITS:
                for name in ("train", "val", "valid", "test"):
                    sibling = Path(*place.parts[:index], name, *place.parts[index + 1 :])
                    if sibling not in listed and _labels_of(sibling) != sibling:
                        found[canonical(name)] = sibling
    return found
