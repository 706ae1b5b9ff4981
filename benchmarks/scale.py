"""How time grows at ten times the size: `python -m benchmarks.scale [PRESET ...]`."""

import sys
import time
from collections.abc import Callable

import torch

import detassign as da

SIDE, CLASSES = 4096, 3
COUNTS = (10_000, 100_000)


def scattered(count: int, side: int) -> da.Objects:
    """In one image, with sides from 4 to 24 px."""
    chance = torch.Generator().manual_seed(0)
    corner, sides = (
        (side - 24) * torch.rand(count, 2, generator=chance),
        4 + 20 * torch.rand(count, 2, generator=chance),
    )
    labels = torch.randint(CLASSES, (count,), generator=chance)
    return da.Objects.from_list([torch.cat([corner, corner + sides], 1)], [labels])


def milliseconds(call: Callable[[], object]) -> float:
    """Of the second call."""
    call()
    started = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - started)


def time_rule(name: str, count: int) -> tuple[int, float]:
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
        return len(grid), milliseconds(lambda: method.rule(grid, objects, predictions))


def main() -> None:
    distinct = {da.get(name).__class__: name for name in reversed(da.list_methods()) if da.Method.of(name).grid}
    names = sys.argv[1:] or [name for name in reversed(distinct.values()) if name != "hungarian"]
    print(f"| rule | priors | {COUNTS[0]:,} objects, ms | {COUNTS[1]:,} objects, ms | growth |")
    print("| --- | --: | --: | --: | --: |")
    for name in names:
        (_, small), (priors, large) = (time_rule(name, count) for count in COUNTS)
        print(f"| `{name}` | {priors:,} | {small:,.0f} | {large:,.0f} | {large / small:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
