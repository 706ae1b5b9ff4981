"""Sets of (object, prior) pairs, and the ways to select from them, sum over them and settle their disputes.

No set is ever stored as a matrix: it is a description of where to look and what to test. In every step, a pair whose
value is NaN, or that reads a NaN or infinite prediction, is left out.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch

from detassign.backends.plan import OBJECT, PRIOR, SLOT, TRUE, ZERO, Cells, Overlaps, Scan, Scratch, Slots, Write
from detassign.formulas import keys
from detassign.formulas.expression import Expr, Value, cast, constant, substitute
from detassign.formulas.ops import maximum, minimum, to_index, where
from detassign.steps.matching import Matching
from detassign.steps.pair import SLAB, finite
from detassign.steps.reductions import Foldable, sound
from detassign.steps.scene import Scene
from detassign.steps.scope import check_columns, truth
from detassign.structures.checks import check_count

_LAST_OBJECT = (1 << keys.INDEX_BITS) - 1
_LARGEST_K = 1 << 16


def checked_k(k: int) -> int:
    if isinstance(k, Expr):
        raise TypeError("k must be a Python number; give each object its own with `top(k, by, limit=)`")
    check_count("k", k, high=_LARGEST_K)
    return int(k)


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


class Pairs(Foldable):
    """A set of pairs, made of searches that share no pair."""

    def __init__(self, scene: Scene, *searches: Search) -> None:
        self.scene, self.searches = scene, searches

    def where(self, condition: Value, selective: bool = False) -> Pairs:
        """The pairs that meet `condition`. Call it `selective` if it is cheap and few pass: it is then tested first."""
        condition = truth(condition) & finite(condition)
        return Pairs(self.scene, *(search.where(condition, selective) for search in self.searches))

    def on_level(self, level: Expr) -> Pairs:
        """Of a search with a slot for each level and shape, only each object's own `level`. It lists fewer slots."""
        shapes, per_level = self.scene.pair.layout.shapes_per_cell, partial(self.scene.pair.per_level, level=level)
        first, count = per_level([sum(shapes[:number]) for number in range(len(shapes))]), per_level(shapes)
        (search,) = self.searches
        source = replace(search.source, count=constant(max(shapes)), active=search.source.active & (count > SLOT))
        return Pairs(self.scene, replace(search, source=source, slab=first + minimum(SLOT, count - 1)))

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
        pair, k = self.scene.pair, checked_k(k)
        groups = pair.levels if per_level else 1
        table = self.scene.scratch(torch.int64, "object", groups * k)
        row = pair.level * k if per_level else constant(0)
        wanted = k if limit is None else to_index(cast(limit, torch.float32), 1, k)
        for tier, search in enumerate(self.where(sound(by)).searches):
            unfilled = table[OBJECT, row + (wanted - 1)] < keys.lowest(tier - 1) if tier else TRUE
            search = search.where(unfilled) if search.before_priors(unfilled) else search
            self._scan(search, Write.of("top", table[OBJECT, row], keys.pack(by, PRIOR, tier), k))
        key = table[OBJECT, SLOT]
        place = SLOT - k * to_index(SLOT / k, 0, groups - 1) if per_level else SLOT
        active = key != 0 if limit is None else (key != 0) & (wanted > place)
        slots = Slots(constant(groups * k), active, maximum(keys.index(key), 0))
        return Ranked(self.scene, slots, table, table[OBJECT, row + (wanted - 1)])

    def listed(self, most: int) -> Ranked:
        """Each object's first `most` pairs, in the order of their priors."""
        return self.top(most, by=0.0)

    def _most_pairs(self) -> int:
        sources = [search.source for search in self.searches]
        return sum(source.count.detail if isinstance(source, Slots) else 1 << keys.INDEX_BITS for source in sources)

    # For each prior

    def covers_prior(self) -> Expr:
        """Whether the prior is in any pair."""
        mark = self.scene.prior_element(torch.int32)
        self.write(Write.of("set", mark, 1))
        return mark != 0

    def count_per_prior(self) -> Expr:
        """How many pairs the prior is in."""
        total = self.scene.prior_element(torch.int64)
        self.write(Write.of("add", total, 1))
        return cast(total, torch.int32)

    def best_object(self, by: Value = 0.0, last: bool = False) -> Matching:
        """Gives each prior to its object of largest `by`. The first object wins a tie, or the `last`."""
        key = self.scene.prior_element(torch.int64)
        self._bid(key, by, _LAST_OBJECT - OBJECT if last else OBJECT)
        best = Matching.from_key(self.scene, key)
        return replace(best, owner=where(key == 0, -1, _LAST_OBJECT - best.owner)) if last else best

    def settle(self, by: Value, rivals: Pairs) -> Matching:
        """Gives a prior with one claim to its claimant, and one with several to the best of `rivals` by `by`.

        A rival need not have claimed the prior.
        """
        claims, key = self.count_per_prior(), self.scene.prior_element(torch.int64)
        self.where(claims == 1)._bid(key, 0.0)
        rivals.where(claims > 1, selective=True)._bid(key, by)
        return Matching.from_key(self.scene, key)

    def _bid(self, key: Expr, by: Value, index: Expr = OBJECT) -> None:
        for tier, search in enumerate(self.where(sound(by)).searches):
            self._scan(search, Write.of("max", key, keys.pack(by, index, tier)))

    def write(self, *writes: Write) -> None:
        for search in self.searches:
            self._scan(search, *writes)

    def _scan(self, search: Search, *writes: Write) -> None:
        source = search.source
        check_columns(source, Scan(source, writes, search.screen, search.keep).formulas(), self.scene.rankings)
        if search.slab is not None:
            in_slot = partial(substitute, replacements={SLAB: search.slab})
            if isinstance(source, Overlaps):  # Its index is made before there is any slot.
                source = replace(source.rewritten(in_slot), among=source.among, box=source.box)
            else:
                source = source.rewritten(in_slot)
        scan = Scan(source, writes, search.screen, search.keep, search.over)
        if search.slab is not None and isinstance(source, Slots):  # Its prior may be a stand-in.
            scan = scan.rewritten(in_slot)
        self.scene.add(scan)


class Ranked(Pairs):
    """The result of `Pairs.top`.

    Attributes:
        value: The value that ranked a pair, for formulas over this set.
        best: Each object's first value, or 0 if it has no pair. Of a ranking on each level, the first level's.
        best_prior: Each object's first prior, or -1.
        cutoff: The value in each object's last place, or minus infinity if it has too few pairs to fill that.
    """

    def __init__(self, scene: Scene, slots: Slots, table: Scratch, last: Expr) -> None:
        super().__init__(scene, Search(slots))
        self._slots = slots
        scene.rankings[table] = slots.prior
        self.value = keys.value(table[OBJECT, SLOT])
        self.best, self.best_prior = keys.value(table[OBJECT, 0]), keys.index(table[OBJECT, 0])
        self.cutoff = where(last == 0, float("-inf"), keys.value(last))

    def stored(self, value: Value) -> Expr:
        """`value`, computed once for each pair, for formulas over this set."""
        element = self.scene.scratch(torch.float32, "object", self._slots.count.detail)[OBJECT, SLOT]
        self.scene.rankings[element.detail] = self._slots.prior
        self.write(Write.of("set", element, where(finite(value), value, float("nan"))))
        return element

    def total_before(self, value: Value) -> Expr:
        """The sum of `value` over the object's pairs that rank higher, for formulas over this set."""
        stored = self.stored(value)
        places = range(self._slots.count.detail - 1)
        terms = [where(place < SLOT, substitute(stored, {SLOT: constant(place)}), 0.0) for place in places]
        while len(terms) > 1:  # In pairs, since a formula is walked by recursion.
            terms = [sum(terms[first : first + 2]) for first in range(0, len(terms), 2)]
        return constant(sum(terms, 0.0))

    def export(self, count: Value = 1, prefix: str = "", **values: Value) -> None:
        """Makes `[N, k]` outputs: `prior`, `count` and each of `values`, after a `prefix`. Without a pair all are 0."""
        shape = ("objects", self._slots.count.detail)
        columns = {prefix + name: constant(v) for name, v in {"prior": PRIOR, "count": count, **values}.items()}
        self.write(
            *(Write.of("set", self.scene.output(name, v.dtype, shape)[OBJECT, SLOT], v) for name, v in columns.items())
        )


class Packed(Pairs):
    """The first `length` slots of each object, where a formula gives the `prior`. The other slots cost nothing."""

    def __init__(self, scene: Scene, length: Expr, prior: Expr) -> None:
        one = constant(1)
        super().__init__(scene, Search(Cells(one, length > 0, ZERO, length, one, one, one)))
        self._prior = prior

    def where(self, condition: Value, selective: bool = False) -> Pairs:
        chosen = copy(self)
        chosen.searches = (replace(self.searches[0], keep=self.searches[0].keep & condition & finite(condition)),)
        return chosen

    def _scan(self, search: Search, *writes: Write) -> None:
        # The source lists the slots as if they were priors.
        actual = {SLOT: PRIOR, PRIOR: substitute(self._prior, {SLOT: PRIOR})}
        scan = self.scene.located(Scan(search.source, writes, keep=search.keep))
        self.scene.add(scan.rewritten(partial(substitute, replacements=actual)))
