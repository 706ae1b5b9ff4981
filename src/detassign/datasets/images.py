"""Finding image files, and reading sizes from their headers."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from detassign.datasets.files import exists, list_folder
from detassign.datasets.findings import DatasetError

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".gif", ".jfif", ".mpo")

_ORIENTATION, _QUARTER_TURNS = 0x0112, (5, 6, 7, 8)


def stem_of(name: str) -> str:
    """A name without an image's extension. Other dots stay: exporters put them in names."""
    return name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name


def swap_part(folder: Path, old: str, new: str) -> Path | None:
    """The folder with its last part that starts with `old` renamed, as from `labels/val` to `images/val`."""
    parts = folder.parts
    for index in reversed(range(len(parts))):
        if parts[index].lower().startswith(old):
            return child(Path(*parts[:index]), new).joinpath(*parts[index + 1 :])
    return None


def child(folder: Path, name: str) -> Path:
    """The inner folder of this name, in lower case or capitalised."""
    return next(
        (folder / form for form in (name, name.title(), name.upper()) if os.path.isdir(folder / form)), folder / name
    )


class ImageFinder:
    """Looks images up in folders that it lists once, which is far cheaper than trying each extension on the disk."""

    def __init__(self) -> None:
        self._listings: dict[str, tuple[set[str], dict[str, str]]] = {}
        self.locked: DatasetError | None = None  # It matters only if something is needed from the images.

    def folders_for(self, folder: Path, label_folder: str) -> list[str]:
        """The existing folders that may hold the images of a folder of annotations, the likeliest first."""
        folder = Path(os.path.abspath(folder))
        twins = [swap_part(folder, label_folder, name) for name in ("images", "JPEGImages")]
        return self.existing([*filter(None, twins), folder, folder / "images"])

    def existing(self, folders: Iterable[Path]) -> list[str]:
        found = []
        for folder in dict.fromkeys(folders):
            try:
                if exists(folder, as_folder=True):
                    found.append(str(folder))
            except DatasetError as error:
                self.locked = self.locked or error
        return found

    def stems(self, folder: str) -> dict[str, str]:
        """The file name for each stem."""
        return self._listing(folder)[1]

    def find(self, folders: Iterable[str], name: str) -> str | None:
        """`name` may lack its extension, and may start with folders."""
        inner, slash, base = name.replace("\\", "/").rpartition("/")
        for folder in folders:
            for place in (os.path.join(folder, inner), folder) if slash else (folder,):
                names, stems = self._listing(place)
                if found := base if base in names else stems.get(base) or stems.get(stem_of(base)):
                    return f"{place}{os.sep}{found}"
        return None

    def _listing(self, folder: str) -> tuple[set[str], dict[str, str]]:
        if folder not in self._listings:
            files = list_folder(folder)[0] if os.path.isdir(folder) else []
            names = [name for name in files if name.lower().endswith(SUFFIXES)]
            self._listings[folder] = set(names), {stem_of(name): name for name in names}
        return self._listings[folder]


def header_size(file: str) -> tuple[int, int]:
    """(height, width) as the image is shown, after its EXIF rotation."""
    from PIL import Image

    with warnings.catch_warnings(action="ignore"), Image.open(file) as image:
        width, height = image.size
        # Pillow turns a TIFF's size itself, and a PNG's own getexif would decode the pixels.
        turned = image.format != "TIFF" and Image.Image.getexif(image).get(_ORIENTATION) in _QUARTER_TURNS
    return (width, height) if turned else (height, width)
