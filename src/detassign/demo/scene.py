"""One generated image with the kinds of object on which rules disagree."""

from collections.abc import Iterator
from random import Random

import torch

from detassign.structures.objects import Objects

SIZE = (384, 640)  # (height, width), both multiples of the coarsest usual stride
KINDS = ("large", "crowded", "small", "tiny", "thin")  # An object's class is its kind.

_Placed = tuple[str, float, float, float, float]  # kind, centre x and y, width, height


def crowded_scene(seed: int = 0) -> Objects:
    """A batch of one image of `SIZE`, laid out like a street so that each kind of object has its own area."""
    kinds, *columns = zip(*_street(Random(seed)), strict=True)
    centers, sizes = torch.tensor(columns, dtype=torch.float32).T.chunk(2, dim=1)
    boxes = torch.cat([centers - sizes / 2, centers + sizes / 2], 1)
    return Objects.from_list([boxes], [torch.tensor([KINDS.index(kind) for kind in kinds])])


def _street(random: Random) -> Iterator[_Placed]:
    between = random.uniform

    # A bus, and a car in front of it.
    yield "large", 146, 252, 256, 196
    yield "large", 232, 326, 136, 84

    # People, who hide one another.
    for place in range(5):
        yield "crowded", 388 + 44 * place + between(-6, 6), between(248, 262), between(34, 46), between(72, 92)
    for place in range(5):
        yield "crowded", 380 + 49 * place + between(-6, 6), between(306, 320), between(50, 64), between(96, 116)

    # Distant traffic.
    for place in range(7):
        yield "small", 376 + 39 * place + between(-4, 4), between(150, 178), between(14, 30), between(12, 24)

    # Birds of about one cell or less: some on their own, and a flock that must compete for priors.
    for row in range(3):
        for place in range(3):
            x, y = 374 + 48 * place + between(-12, 12), 30 + 38 * row + between(-8, 8)
            yield "tiny", x, y, between(4, 11), between(4, 9)
    for _ in range(14):
        yield "tiny", between(530, 600), between(36, 90), between(4, 10), between(4, 8)

    # Wires and poles.
    for place in range(3):
        yield "thin", between(125, 150), 34 + 41 * place + between(-4, 4), between(150, 220), 4 + 3 * place
    yield "thin", 288 + between(-3, 3), 104, 5, 150
    yield "thin", 324 + between(-3, 3), 200, 10, 260
