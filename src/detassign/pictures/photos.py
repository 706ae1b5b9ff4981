"""Reads a data set's image at the size that a network sees."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Photo = NDArray[np.uint8]
GREY = 114  # What the YOLOs pad with.


def read_photo(path: Path | None, size: tuple[int, int]) -> Photo:
    """`[height, width, 3]` RGB, upright. Raises `ValueError` if there is no such picture."""
    from PIL import Image, ImageOps

    if path is None or not path.is_file():
        raise ValueError(f"there is no image {path}")
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image).convert("RGB")
    except Exception as error:  # Decoders raise many types, and Ultralytics replaces `open` with its own.
        raise ValueError(f"cannot read the image {path}: {error}") from error
    return np.asarray(upright.resize(size[::-1], Image.Resampling.BILINEAR))


def read_padded(path: Path | None, size: tuple[int, int], canvas: tuple[int, int]) -> Photo:
    """`[3, *canvas]`: the photo at `size` in the top left corner, on grey."""
    pixels = np.full((3, *canvas), GREY, np.uint8)
    pixels[:, : size[0], : size[1]] = read_photo(path, size).transpose(2, 0, 1)
    return pixels
