"""A small data set of coloured shapes, for a comparison that needs no download."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

SIDE = 128
_COLORS = ((220, 60, 50), (60, 190, 80), (70, 100, 230))


def write_scenes(folder: Path, train: int = 64, val: int = 32) -> None:
    """In the YOLO format, and the same each time. A shape's class is its colour."""
    chance = random.Random(0)
    for split, count in (("train", train), ("val", val)):
        images, labels = folder / "images" / split, folder / "labels" / split
        images.mkdir(parents=True)
        labels.mkdir(parents=True)
        for number in range(count):
            image, rows = _scene(chance)
            image.save(images / f"{number}.png")
            (labels / f"{number}.txt").write_text("".join(rows))


def _scene(chance: random.Random) -> tuple[Image.Image, list[str]]:
    """At most one shape in each quarter, so that none is hidden."""
    image, rows, half = Image.new("RGB", (SIDE, SIDE), (chance.randint(90, 160),) * 3), [], SIDE // 2
    for quarter in chance.sample(range(4), chance.randint(2, 4)):
        label, width, height = chance.randrange(len(_COLORS)), chance.randint(20, 60), chance.randint(20, 60)
        x, y = (
            quarter % 2 * half + chance.randint(0, half - width),
            quarter // 2 * half + chance.randint(0, half - height),
        )
        ImageDraw.Draw(image).rounded_rectangle((x, y, x + width - 1, y + height - 1), 6, _COLORS[label])
        shares = (value / SIDE for value in (x + width / 2, y + height / 2, width, height))
        rows.append(" ".join(map(str, (label, *shares))) + "\n")
    return image, rows
