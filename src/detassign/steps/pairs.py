"""Sets of (object, prior) pairs, and the ways to select from them, sum over them and settle their disputes.

No set is ever stored as a matrix: it is a description of where to look and what to test. In every step, a pair whose
value is NaN, or that reads a NaN or infinite prediction, is left out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch

from detassign.backends.plan import OBJECT, PRIOR, SLOT, TRUE, Cells, Overlaps, Scan, Scratch, Slots, Write
from detassign.formulas import keys
from detassign.formulas.expression import Expr, Value, cast, constant, substitute
from detassign.formulas.ops import clamp, maximum, where
from detassign.steps.matching import Matching
from detassign.steps.pair import SLAB, finite
from detassign.steps.reductions import largest, sound
from detassign.steps.scene import Scene


@dataclass(frozen=True, eq=False)
class Search:
    """One place to look. `slab` is the level and shape of the priors in a slot, if they all have the same."""

    source: Slots | Cells | Overlaps
    slab: Expr | None = None
    screen: Expr = TRUE
    keep: Expr = TRUE
    over: Literal["objects", "regions"] = "objects"

    def before_priors(self, condition: Expr) -> bool:
        """Whether `condition` can be tested on a slot, so that its priors need not be visited."""
        return "prior" not in condition.variables and ("slab" not in condition.variables or self.slab is not None)

    def where(self, condition: Expr, selective: bool = False) -> Search:
        source = self.source
        if condition is TRUE:
            return self
        if self.before_priors(condition):
            return replace(self, source=replace(source, active=source.active & condition))
        if isinstance(source, Overlaps) and condition.variables.isdisjoint(("object", "slot")):
            return replace(self, source=replace(source, among=source.among & condition))
        return replace(self, screen=self.screen & condition) if selective else replace(self, keep=self.keep & condition)


class Pairs:
    """A set of pairs, made of searches that share no pair."""

    def __init__(self, scene: Scene, *searches: Search) -> None:
        self.scene, self.searches = scene, searches

    def where(self, condition: Value, selective: bool = False) -> Pairs:
        """The pairs that meet `condition`. Call it `selective` if it is cheap and few pass: it is then tested first."""
        condition = constant(condition) & finite(condition)
        return Pairs(self.scene, *(search.where(condition, selective) for search in self.searches))

    def then(self, others: Pairs) -> Pairs:
        """Both sets, which must share no pair. In a ranking, all of these come before all of `others`."""
        if len(self.searches) + len(others.searches) > keys.TIERS:
            raise ValueError(f"at most {keys.TIERS} sets can follow one another")
        return Pairs(self.scene, *self.searches, *others.searches)

    # For each object

    def top(self, k: int, by: Value, *, per_level: bool = False, limit: Value = None) -> Ranked:
        """Each object's `k` pairs of largest `by`, overall or on each level; the first prior wins a tie.

        `limit` gives each object its own number instead, from 1 to `k`.
        """
        pair = self.scene.pair
        groups = len(pair.layout.shapes_per_cell) if per_level else 1
        table = self.scene.scratch(torch.int64, "object", groups * k)
        row = pair.level * k if per_level else constant(0)
        wanted = k if limit is None else cast(clamp(limit, 1, k), torch.int32)
        for tier, search in enumerate(self.where(sound(by)).searches):
            unfilled = table[OBJECT, row + (wanted - 1)] < keys.lowest(tier - 1) if tier else TRUE
            search = search.where(unfilled) if search.before_priors(unfilled) else search
            self._scan(search, Write.of("top", table[OBJECT, row], keys.pack(by, PRIOR, tier), k))
        key = table[OBJECT, SLOT]
        active = key != 0 if limit is None else (key != 0) & (wanted > SLOT)
        slots = Slots(constant(groups * k), active, maximum(keys.index(key), 0))
        return Ranked(self.scene, slots, table)

    def max(self, value: Value) -> Expr:
        """Each object's largest `value`, or 0 if it has no pair."""
        write, result = largest(self.scene, value)
        self.write(write)
        return result

    def sum(self, value: Value, at_most: float) -> Expr:
        """Each object's sum of `value`, whose size is `at_most`.

        The bound lets the terms be added as integers, which gives the same bits in any order.
        """
        total, scale = self._scaled_sum(value, at_most)
        return cast(total, torch.float32) * (1 / scale)

    def mean(self, value: Value, at_most: float, count: Expr) -> Expr:
        """Each object's mean of `value` over its `count` pairs, rounded once: equal values are their own mean."""
        total, scale = self._scaled_sum(value, at_most)
        count = constant(maximum(count, 1))
        rough = total / count
        return (rough + (total - cast(rough, torch.int64) * count) / count) * (1 / scale)

    def _scaled_sum(self, value: Value, at_most: float) -> tuple[Expr, float]:
        terms = sum(s.source.count.detail if isinstance(s.source, Slots) else 2**keys.INDEX_BITS for s in self.searches)
        scale = 2.0 ** (62 - int(terms * max(at_most, 1)).bit_length())
        total = self.scene.scratch(torch.int64, "object")[OBJECT, 0]
        self.write(Write.of("add", total, where(sound(value), clamp(value, -at_most, at_most) * scale, 0.0)))
        return total, scale

    def count(self) -> Expr:
        """How many pairs each object has."""
        total = self.scene.scratch(torch.int64, "object")[OBJECT, 0]
        self.write(Write.of("add", total, 1))
        return cast(total, torch.int32)

    # For each prior

    def covers_prior(self) -> Expr:
        """Whether the prior is in any pair."""
        mark = self.scene.prior_element(torch.int32)
        self.write(Write.of("set", mark, 1))
        return mark != 0

    def best_object(self, by: Value = 0.0) -> Matching:
        """Gives each prior to its object of largest `by`; the first object wins a tie."""
        key = self.scene.prior_element(torch.int64)
        self._bid(key, by)
        return Matching.from_key(self.scene, key)

    def settle(self, by: Value, rivals: Pairs) -> Matching:
        """Gives a prior with one claim to its claimant, and one with several to the best of `rivals` by `by`.

        A rival need not have claimed the prior.
        """
        claims, key = self.scene.prior_element(torch.int64), self.scene.prior_element(torch.int64)
        self.write(Write.of("add", claims, 1))
        self.where(claims == 1)._bid(key, 0.0)
        rivals.where(claims > 1, selective=True)._bid(key, by)
        return Matching.from_key(self.scene, key)

    def _bid(self, key: Expr, by: Value) -> None:
        for tier, search in enumerate(self.where(sound(by)).searches):
            self._scan(search, Write.of("max", key, keys.pack(by, OBJECT, tier)))

    def write(self, *writes: Write) -> None:
        for search in self.searches:
            self._scan(search, *writes)

    def _scan(self, search: Search, *writes: Write) -> None:
        source = search.source
        if search.slab is not None:
            in_slot = partial(substitute, replacements={SLAB: search.slab})
            if isinstance(source, Overlaps):  # Its index is made before there is any slot.
                source = replace(source.rewritten(in_slot), among=source.among, box=source.box)
            else:
                source = source.rewritten(in_slot)
        self.scene.add(Scan(source, writes, search.screen, search.keep, search.over))


class Ranked(Pairs):
    """The result of `Pairs.top`.

    Attributes:
        value: The value that ranked a pair, for formulas over this set.
        best: Each object's first value, or 0 if it has no pair.
        best_prior: Each object's first prior, or -1.
    """

    def __init__(self, scene: Scene, slots: Slots, table: Scratch) -> None:
        super().__init__(scene, Search(slots))
        self._slots = slots
        self.value = keys.value(table[OBJECT, SLOT])
        self.best, self.best_prior = keys.value(table[OBJECT, 0]), keys.index(table[OBJECT, 0])

    def stored(self, value: Value) -> Expr:
        """`value`, computed once for each pair, for formulas over this set."""
        element = self.scene.scratch(torch.float32, "object", self._slots.count.detail)[OBJECT, SLOT]
        self.write(Write.of("set", element, where(finite(value), value, float("nan"))))
        return element

    def export(self, **values: Value) -> None:
        """Makes `[N, k]` outputs: `prior`, which is -1 where there is no pair, and each of `values`, 0 there."""
        slots = self._slots
        outputs = [("prior", torch.int32, PRIOR, -1), *((name, torch.float32, v, 0) for name, v in values.items())]
        targets = [self.scene.output(name, dtype, slots.count.detail)[OBJECT, SLOT] for name, dtype, _, _ in outputs]
        for source, column in ((replace(slots, active=TRUE), 3), (slots, 2)):
            writes = (Write.of("set", target, output[column]) for target, output in zip(targets, outputs, strict=True))
            self.scene.add(Scan(source, tuple(writes)))
