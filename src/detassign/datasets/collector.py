"""Gathers what a reader finds in compact columns, and makes the `Dataset` of it."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from detassign.datasets import checks, geometry
from detassign.datasets.checks import Array
from detassign.datasets.dataset import Dataset, source_of, unknown_sizes
from detassign.datasets.findings import BadRow, DatasetError, Finding, Kind, Source
from detassign.datasets.images import ImageFinder, header_size
from detassign.datasets.sizes import Size

Progress = Callable[[str, int, int], object]  # The stage, how much of it is done, and its total.

CROWD, DIFFICULT, IGNORED, REGION = 1, 2, 4, 8


class Collector:
    """A reader adds images and rows, and sets `class_names` or numbers its classes with `label_of`."""

    def __init__(self, path: Path, format: str, split: str | None, progress: Progress | None) -> None:
        self.path, self.format, self.split, self._progress = path, format, split, progress
        self.finder = ImageFinder()
        self.class_names: Sequence[str] = ()
        self.normalised = False  # Whether coordinates are fractions of the image.
        self._label_by_name: dict[str, int] = {}
        self._findings: list[Finding] = []
        self._names: list[str] = []
        self._files: list[Path] = []
        self._paths: list[str | None] = []
        self._sizes: list[Size | None] = []
        self._splits: dict[str, list[int]] = {}
        self._boxes, self._facts = array("d"), array("q")  # Facts are a row's image, place, label and marks.
        self._quads, self._quad_rows = array("d"), array("q")
        self._rotated, self._rotated_rows = array("d"), array("q")

    def __len__(self) -> int:
        return len(self._facts) // 4

    def tracked[Item](self, items: Sequence[Item], stage: str) -> Iterator[Item]:
        """The items, with about 200 reports of progress."""
        step = len(items) // 200 + 1
        for start in range(0, len(items), step):
            if self._progress:
                self._progress(stage, start, len(items))
            yield from items[start : start + step]
        if self._progress and items:
            self._progress(stage, len(items), len(items))

    def wants(self, splits: Iterable[str]) -> bool:
        return self.split is None or self.split in splits

    def label_of(self, name: str) -> int:
        """A label for formats that list no classes. They are renumbered alphabetically at the end."""
        return self._label_by_name.setdefault(name, len(self._label_by_name))

    def add_image(
        self, name: str, file: Path, splits: Iterable[str], path: str | None, size: Size | None = None
    ) -> int:
        index = len(self._names)
        self._names.append(name)
        self._files.append(file)
        self._paths.append(path)
        self._sizes.append(size)
        for split in splits if self.split is None else (self.split,):
            self._splits.setdefault(split, []).append(index)
        return index

    def add_box(self, image: int, place: int, label: int, box: Sequence[float], marks: int = 0) -> None:
        self._facts.fromlist([image, place, label, marks])
        self._boxes.fromlist([*box])

    def add_boxes(self, image: Array, place: Array, label: Array, boxes: Array, marks: Array) -> None:
        """Many at once, from int64 and float64 columns."""
        self._facts.frombytes(np.column_stack([image, place, label, marks]).tobytes())
        self._boxes.frombytes(boxes.tobytes())

    def add_quad(self, image: int, place: int, label: int, points: Sequence[float], marks: int = 0) -> None:
        self._quad_rows.append(len(self))
        self._quads.extend(points)
        self.add_box(image, place, label, geometry.polygon_envelope(points), marks)

    def add_rotated(self, image: int, place: int, label: int, rotated: Sequence[float], marks: int = 0) -> None:
        self._rotated_rows.append(len(self))
        self._rotated.extend(rotated)
        self.add_box(image, place, label, geometry.rotated_envelope(*rotated), marks)

    def forget_quads(self) -> None:
        """They were polygons that happen to have four corners."""
        del self._quads[:], self._quad_rows[:]

    def reject(self, file: Path, place: int, row: BadRow) -> None:
        self.note(row.kind, source_of(self.format, file, place), f"{row.message}; the row is left out")

    def note(self, kind: Kind, source: Source, message: str, row: int | None = None) -> None:
        self._findings.append(Finding(kind, source, message, row))

    def finish(self, given_size: Callable[[str], Size | None]) -> Dataset:
        if not self._names:
            where = f" in the split {self.split!r}" if self.split else ""
            example = f"; {self._findings[0]}" if self._findings else ""
            raise DatasetError(f"{self.path} describes no images{where} in the format {self.format}{example}")
        self._note_shared_images()
        sizes = self._resolve_sizes(given_size)
        facts = np.frombuffer(self._facts, np.int64).reshape(-1, 4)
        with np.errstate(all="ignore"):  # Absurd coordinates become findings.
            boxes, oriented = self._in_pixels(facts[:, 0], sizes)
        rows = self._usable_rows(boxes, facts)
        is_region = facts[rows, 3] & REGION > 0
        rows, regions = rows[~is_region], rows[is_region]
        image, places, labels, marks = (column[rows] for column in facts.T)
        class_names = tuple(self.class_names or sorted(self._label_by_name))
        if self._label_by_name:
            rank = {name: label for label, name in enumerate(class_names)}
            labels = np.array([rank[name] for name in self._label_by_name])[labels]
        ignore_boxes, boxes = boxes[regions], boxes[rows]
        oriented = None if oriented is None else oriented[rows]

        def source(row: int) -> Source:
            return source_of(self.format, self._files[image[row]], int(places[row]))

        swaps = list(checks.swapped(boxes, oriented))
        boxes = geometry.in_order(boxes)
        if oriented is not None:
            oriented[:, 2:4] = np.abs(oriented[:, 2:4])
        doubts = checks.doubtful(boxes, oriented, sizes[image])
        repeats = checks.repeated(boxes if oriented is None else oriented, image, labels, source)
        for row, kind, message in (*swaps, *doubts, *repeats):
            self.note(kind, source(row), message, row)
        return Dataset(
            path=self.path,
            format=self.format,
            boxes=torch.from_numpy(boxes),
            oriented=None if oriented is None else torch.from_numpy(oriented),
            labels=torch.from_numpy(labels),
            image=torch.from_numpy(image),
            crowd=torch.from_numpy(marks & CROWD > 0),
            difficult=torch.from_numpy(marks & DIFFICULT > 0),
            ignored=torch.from_numpy(marks & IGNORED > 0),
            places=torch.from_numpy(places),
            ignore_boxes=torch.from_numpy(ignore_boxes),
            ignore_image=torch.from_numpy(facts[regions, 0]),
            class_names=class_names,
            image_names=tuple(self._names),
            image_paths=tuple(Path(path) if path else None for path in self._paths),
            image_sizes=torch.from_numpy(sizes),
            annotation_files=tuple(self._files),
            splits={name: torch.tensor(images) for name, images in self._splits.items()},
            findings=tuple(sorted(self._findings, key=lambda found: (str(found.source.file), found.source.number))),
        )

    def _note_shared_images(self) -> None:
        first: dict[str, int] = {}
        for index, path in enumerate(self._paths):
            if path and first.setdefault(path, index) != index:
                message = f"the image {path} is also described in {self._files[first[path]]}; both are kept"
                self.note("duplicate_image", Source(self._files[index]), message)

    def _resolve_sizes(self, given_size: Callable[[str], Size | None]) -> Array:
        """From the annotations, else the header, else the user."""
        sizes = self._sizes
        for index in self.tracked([index for index, size in enumerate(sizes) if size is None], "Finding image sizes"):
            if path := self._paths[index]:
                try:
                    sizes[index] = header_size(path)
                except Exception as error:  # Pillow's decoders raise many types on a damaged header.
                    self.note("unreadable_image", Source(Path(path)), f"its size cannot be read: {error}")
            sizes[index] = sizes[index] or given_size(self._names[index])
        if self.finder.locked and None in sizes:
            self.note("unreadable_image", Source(self.path), str(self.finder.locked))
        return np.array([size or (0, 0) for size in sizes], np.int64)

    def _in_pixels(self, image: Array, sizes: Array) -> tuple[Array, Array | None]:
        """The boxes and the oriented boxes, in float32."""
        boxes = np.frombuffer(self._boxes).reshape(-1, 4)
        quads, quad_rows = np.frombuffer(self._quads).reshape(-1, 4, 2), np.asarray(self._quad_rows)
        if self.normalised:
            extent = sizes[image, ::-1]
            if len(unknown := np.unique(image[extent[:, 0] == 0])):
                raise unknown_sizes(self.path, len(unknown), self._names[unknown[0]], self._findings)
            boxes, quads = boxes * np.tile(extent, 2), quads * extent[quad_rows, None]
        if not self._quads and not self._rotated:
            return boxes.astype(np.float32), None
        oriented = geometry.upright(boxes)
        oriented[quad_rows] = geometry.smallest_rectangles(quads)
        oriented[np.asarray(self._rotated_rows)] = np.frombuffer(self._rotated).reshape(-1, 5)
        return boxes.astype(np.float32), oriented.astype(np.float32)

    def _usable_rows(self, boxes: Array, facts: Array) -> Array:
        """Sorted by image. The others become findings."""
        usable = np.ones(len(boxes), bool)
        for row, kind, message in checks.unusable(boxes):
            usable[row] = False
            self.reject(self._files[facts[row, 0]], int(facts[row, 1]), BadRow(kind, message))
        rows = np.flatnonzero(usable)
        ordered: Array = rows[facts[rows, 0].argsort(kind="stable")]
        return ordered
