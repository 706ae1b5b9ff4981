"""The table of presets. A preset that `list_methods` names joins every contract test by itself."""

from functools import cache

import pytest

import detassign as da
from tests.support.running import FAST_BACKENDS, Result, assign
from tests.support.scenes import Scene, one_image, random_scene, with_predictions

SIZE = (96, 128)


def _first_of_each(key) -> list[str]:
    names, seen = [], []
    for name in da.list_methods():
        if key(name) not in seen:
            names.append(name)
            seen.append(key(name))
    return names


def grid_of(name: str, size: tuple[int, int] = SIZE) -> da.Grid:
    return da.default_grid(name, size)


# Several names share one rule and one grid, and would only repeat each other's tests.
PRESETS = _first_of_each(lambda name: (da.get(name), grid_of(name).boxes().tolist()))
# Triton's interpreter is slow, so without a GPU it gets one preset of each class.
INTERPRETED = _first_of_each(lambda name: type(da.get(name)))

every_name = pytest.mark.parametrize("name", da.list_methods())
every_preset = pytest.mark.parametrize("name", PRESETS)
every_preset_and_backend = pytest.mark.parametrize(
    ("name", "backend"),
    [(name, backend) for name in PRESETS for backend in FAST_BACKENDS]
    + [(name, "triton") for name in INTERPRETED if "triton" not in FAST_BACKENDS],
)


@cache
def scene_of(name: str, seed: int = 0) -> Scene:
    """Objects 0 to 2 in image 0, none in image 1, 3 and 4 in image 2. Shared between tests: do not modify it."""
    return random_scene(grid_of(name), SIZE, [("crowded", 3), ("mixed", 0), ("mixed", 2)], seed)


@cache
def result_of(name: str, backend: str) -> Result:
    """What the preset makes of `scene_of(name)`."""
    result = assign(da.get(name), scene_of(name), backend)
    assert result.positive.any()
    return result


def image_of(name: str, boxes, labels=None, size: tuple[int, int] = SIZE) -> Scene:
    return with_predictions(one_image(grid_of(name, size), boxes, labels))
