"""The table of presets. A preset that `list_methods` names joins every contract test by itself, as does its warm-up."""

from collections.abc import Sequence
from functools import cache

import pytest
import torch

import detassign as da
from detassign.rules.presets import find_preset
from tests.support.running import BACKENDS, EXHAUSTIVE, FAST_BACKENDS, Result, assign
from tests.support.scenes import Scene, one_image, random_scene, seeded, with_predictions

SIZE = (96, 128)
WARMUP = "+warmup"


def rule_of(name: str) -> da.Rule:
    rule = da.get(name.removesuffix(WARMUP))
    return rule.warmup if name.endswith(WARMUP) else rule


def core_of(name: str) -> da.Rule:
    """The rule without its sampling."""
    return getattr(rule_of(name), "rule", rule_of(name))


def takes_proposals(name: str) -> bool:
    return find_preset(name.removesuffix(WARMUP)).grid is None


def grid_of(name: str, size: tuple[int, int] = SIZE) -> da.Grid:
    """For a preset that takes proposals, the anchors that `on_own_priors` makes them from."""
    return da.default_grid("retinanet" if takes_proposals(name) else name.removesuffix(WARMUP), size)


def on_own_priors(name: str, scene: Scene) -> Scene:
    """Proposals differ by image, and lie within it."""
    if not takes_proposals(name):
        return scene
    boxes = scene.grid.boxes() + 6 * torch.rand(scene.batch_size, len(scene.grid), 4, generator=seeded(0))
    return scene.replace(prior_boxes=boxes.clamp(min=0).minimum(torch.tensor(scene.grid.size[::-1] * 2)))


def _first_of_each(key) -> list[str]:
    names = [*da.list_methods(), *(n + WARMUP for n in da.list_methods() if getattr(da.get(n), "warmup", None))]
    first = {key(name): name for name in reversed(names)}
    return [name for name in names if name in first.values()]


# Several names share one rule and one grid, and would only repeat each other's tests.
PRESETS = _first_of_each(lambda name: (repr(rule_of(name)), grid_of(name), takes_proposals(name)))
# One preset of each class, on a grid and on proposals.
ONE_PER_CLASS = _first_of_each(lambda name: (type(core_of(name)), takes_proposals(name)))
# For what is up to the backend alone, whatever the rule. This one reads logits and boxes.
TYPICAL = "yolov8"

every_name = pytest.mark.parametrize("name", da.list_methods())
every_preset = pytest.mark.parametrize("name", PRESETS)
# AutoAssign's bags are as large as the objects, so it must wait for their sizes. Hungarian waits for its solver.
every_bounded_preset = pytest.mark.parametrize(
    "name", [n for n in PRESETS if not isinstance(core_of(n), da.AutoAssign | da.Hungarian)]
)
every_class = pytest.mark.parametrize("name", PRESETS if EXHAUSTIVE else ONE_PER_CLASS)


def presets_on(*backends: str, each_class: Sequence[str] = (), typical: Sequence[str] = ()):
    """Runs a test of `(name, backend)` with every preset on `backends`, and with fewer on the others given.

    A GPU, where there is one, gets every preset.
    """
    names = dict.fromkeys(typical, (TYPICAL,)) | dict.fromkeys(each_class, ONE_PER_CLASS)
    if EXHAUSTIVE:
        names = dict.fromkeys(names, ONE_PER_CLASS)
    names |= dict.fromkeys(FAST_BACKENDS if EXHAUSTIVE else (*backends, *FAST_BACKENDS[2:]), PRESETS)
    return pytest.mark.parametrize(("name", "backend"), [(n, b) for b in BACKENDS for n in names.get(b, ())])


def random_scene_of(name: str, size: tuple[int, int], images: Sequence[tuple[str, int]], seed: int = 0) -> Scene:
    return on_own_priors(name, random_scene(grid_of(name, size), size, images, seed))


@cache
def scene_of(name: str, seed: int = 0) -> Scene:
    """Objects 0 to 2 in image 0, none in image 1, 3 and 4 in image 2. Shared between tests: do not modify it."""
    return random_scene_of(name, SIZE, [("crowded", 3), ("mixed", 0), ("mixed", 2)], seed)


@cache
def result_of(name: str, backend: str) -> Result:
    """What the preset makes of `scene_of(name)`."""
    result = assign(rule_of(name), scene_of(name), backend)
    assert result.positive.any()
    return result


def image_of(name: str, boxes, labels=None, size: tuple[int, int] = SIZE) -> Scene:
    return on_own_priors(name, with_predictions(one_image(grid_of(name, size), boxes, labels)))
