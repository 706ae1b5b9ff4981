"""Lists all pairs of a set whose size has no bound. The recipe runs twice: once to count them, once to write them."""

from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from detassign.backends.plan import OBJECT, PRIOR, Write
from detassign.formulas.expression import Value, bitcast, cast
from detassign.steps.pairs import Pairs
from detassign.steps.reductions import sound
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.structures.batch import Batch


class Listed(NamedTuple):
    """`[P]` each, in order of object, with each object's `[N]` count, and the recipe's other outputs."""

    object: Tensor
    prior: Tensor
    value: Tensor
    counts: Tensor
    outputs: dict[str, Tensor]


def is_counting(scene: Scene) -> bool:
    """Whether this is the first run, which a recipe can end at `export_bags`."""
    return "bag_starts" not in scene.pair.tensors


def export_bags(pairs: Pairs, value: Value = 0.0) -> None:
    scene, pairs = pairs.scene, pairs.where(sound(value))
    if is_counting(scene):
        scene.export_objects(bag_sizes=pairs.count())
        return
    bits = cast(bitcast(cast(value, torch.float32)), torch.int64) & 0xFFFFFFFF
    length = scene.output("bags", torch.int64, ("listed",))[scene.pair.tensors["bag_starts"][OBJECT]]
    pairs.write(Write.of("push", length, (cast(PRIOR, torch.int64) << 32) | bits))


def list_bags(rule: Hashable, batch: Batch, recipe: str, ordered: bool = True) -> Listed:
    """Waits for the device. Unless they are `ordered`, an object's priors come in any order."""
    counts = run(rule, batch, recipe)["bag_sizes"].long()
    total = int(counts.sum())
    starts = (counts + 1).cumsum(0) - (counts + 1)  # Each list starts with its length.
    outputs = run(rule, batch.extended(total + len(counts), bag_starts=starts), recipe)
    owner = torch.repeat_interleave(counts, output_size=total)
    words = outputs.pop("bags").index_select(0, torch.arange(1, total + 1, device=batch.device) + owner)
    if ordered:
        keys = (owner << 32) | (words >> 32)
        if not bool((keys[1:] >= keys[:-1]).all()):  # A CPU lists one shape's cells in order already.
            words = words[keys.argsort()]
    return Listed(owner, words >> 32, words.int().view(torch.float32), counts, outputs)
