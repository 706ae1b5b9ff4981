"""How time and memory grow at ten times the size: `python -m benchmarks.scale [PRESET ...]`."""

import math
import sys
import timeit
from collections.abc import Callable

import torch

import detassign as da
from benchmarks import memory
from benchmarks.settings import Settings

SIDE, CLASSES = 4096, 3
COUNTS = (10_000, 100_000)
_SETTINGS = Settings("cpu", peers=False, seconds=0, peer_seconds=0, memory_gib=math.inf)


def scattered(count: int, side: int) -> da.Objects:
    """In one image, with sides from 4 to 24 px."""
    chance = torch.Generator().manual_seed(0)
    corner, sides = (
        (side - 24) * torch.rand(count, 2, generator=chance),
        4 + 20 * torch.rand(count, 2, generator=chance),
    )
    labels = torch.randint(CLASSES, (count,), generator=chance)
    return da.Objects.from_list([torch.cat([corner, corner + sides], 1)], [labels])


def cost(call: Callable[[], object]) -> tuple[float, float]:
    """The milliseconds of the faster of two warm calls, and the peak MiB of a third."""
    call()
    return 1000 * min(timeit.repeat(call, number=1, repeat=2)), memory.weigh(call, _SETTINGS)[0].mib


def measure(name: str, count: int) -> tuple[int, float, float]:
    """The image grows with the count, so that the objects are equally dense."""
    side = round(SIDE * (count / COUNTS[-1]) ** 0.5 / 32) * 32
    method = da.Method.of(name)
    assert method.grid is not None
    strides = [max(level.stride) for level in method.grid((side, side)).levels]
    grid = (method.with_strides([4, *strides]) if strides[0] == 8 and "fcos" not in name else method).grid((side, side))
    objects, chance = scattered(count, side), torch.Generator().manual_seed(1)
    reach = grid.strides().repeat(1, 2) * (0.5 + 2 * torch.rand(len(grid), 4, generator=chance))
    boxes = grid.centers().repeat(1, 2) + reach * torch.tensor([-1, -1, 1, 1])
    logits = torch.randn(1, len(grid), CLASSES + 1, generator=chance) - 3
    predictions = da.Predictions(logits[..., :-1], boxes[None], logits[..., -1])
    with torch.no_grad():
        return len(grid), *cost(lambda: method.rule(grid, objects, predictions))


def main() -> None:
    distinct = {da.get(name).__class__: name for name in reversed(da.list_methods()) if da.Method.of(name).grid}
    names = sys.argv[1:] or [name for name in reversed(distinct.values()) if name != "hungarian"]
    print(f"| rule | priors | ms for {COUNTS[1]:,} objects | growth | peak MiB | growth |")
    print("| --- | --: | --: | --: | --: | --: |")
    for name in names:
        (_, *small), (priors, *large) = (measure(name, count) for count in COUNTS)
        cells = (f"{big:,.0f} | {big / little:.1f}x" for little, big in zip(small, large, strict=True))
        print(f"| `{name}` | {priors:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
