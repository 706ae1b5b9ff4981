"""What all rules share: the call, and checks of their parameters."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from detassign.steps.authoring import check_frozen
from detassign.steps.pairs import Pairs
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.structures.assignment import Assignment
from detassign.structures.batch import Batch
from detassign.structures.checks import check_count, check_number
from detassign.structures.grid import Grid
from detassign.structures.layout import Layout
from detassign.structures.objects import Objects
from detassign.structures.predictions import Predictions
from detassign.structures.priors import Priors

MAX_TOPK = 1024


@dataclass(frozen=True)
class _Checks:
    def recipe(self, scene: Scene) -> None:
        """A scene checks its objects by itself."""


def check_objects(batch: Batch) -> None:
    run(_Checks(), batch)


class Rule:
    """A label assignment rule. Subclasses are frozen dataclasses, so they print, compare and pickle by parameters."""

    _preset: str | None = None  # The name that `get` made it from. It is no parameter: only priors are chosen by it.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "recipe" in vars(cls):  # What was true of the parent's recipe need not be of this one.
            for promise in {"window", "most_positives"} - vars(cls).keys():
                setattr(cls, promise, getattr(Rule, promise))

    def __call__(
        self,
        priors: Grid | Priors,
        objects: Objects,
        predictions: Predictions | None = None,
        *,
        generator: torch.Generator | None = None,
        epoch: float | None = None,
    ) -> Assignment:
        """Assigns one batch. `predictions`, `generator` and `epoch` matter only to the rules that read them.

        Raises:
            ValueError: If an input has the wrong shape or device, or the rule reads something that is missing.
            LabelError: If an object cannot be right. On a GPU, a later call or `detassign.check()` raises it.
        """
        check_frozen(self)
        batch = Batch(priors, objects, predictions)
        assignment = self.assign(batch, generator, epoch)
        if not batch.checked_by:  # It is all plain PyTorch.
            check_objects(batch)
        return assignment

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> Assignment:
        """Runs the recipe. A rule with a warm-up, or with steps in plain PyTorch, overrides this."""
        outputs = run(self, batch)
        if "matched" not in outputs:
            raise ValueError(f"{type(self).__name__}.recipe must end with finish(matching)")
        return Assignment(outputs["matched"], batch.objects, outputs.get("quality"))

    def recipe(self, scene: Scene) -> None:
        """The rule's steps. It is traced once, so it can branch on parameters but not on data."""
        raise NotImplementedError(f"{type(self).__name__} must define recipe or assign")

    # What a criterion asks, to save work. The defaults are right for any rule.

    def core(self, epoch: float | None) -> "Rule":
        """The rule that matches at this epoch: a warm-up, or the rule inside a sampler."""
        return self

    @property
    def reads_predictions(self) -> bool:
        return True

    def window(self, scene: Scene) -> Pairs | None:
        """The pairs whose predicted boxes the recipe reads, unless it may read any."""
        return None

    @property
    def is_one_to_one(self) -> bool:
        """Whether it gives an object one positive by prediction, so that a head learns to need no NMS."""
        return False

    def most_positives(self, layout: Layout) -> int | None:
        """A batch has no more positives than this for each of its objects, if there is such a number."""
        return None

    def _check_number(self, *names: str, low: float = 0, high: float = math.inf, optional: bool = False) -> None:
        self._check_each(names, partial(check_number, low=low, high=high), float, optional)

    def _check_positive(self, *names: str, optional: bool = False) -> None:
        self._check_each(names, partial(check_number, above=0), float, optional)

    def _check_count(self, *names: str, low: int = 1, high: int = MAX_TOPK, optional: bool = False) -> None:
        self._check_each(names, partial(check_count, low=low, high=high), int, optional)

    def _check_each(self, names: Sequence[str], check: Callable[[str, Any], None], kind: type, optional: bool) -> None:
        """Also stores each parameter as a plain `kind`, so that equal rules print alike and share their kernels."""
        for name in names:
            value = getattr(self, name)
            if value is not None or not optional:
                check(f"{type(self).__name__}: {name}", value)
                object.__setattr__(self, name, kind(value))

    def _check_choice(self, name: str, choices: Sequence[object]) -> None:
        if getattr(self, name) not in choices:
            self._refuse(name, " or ".join(map(repr, choices)))

    def _refuse(self, name: str, expected: str) -> None:
        raise ValueError(f"{type(self).__name__}: {name} is {getattr(self, name)!r}; expected {expected}")


def innermost(rule: Rule) -> Rule:
    """A rule that wraps another holds it as its `rule`."""
    inner = getattr(rule, "rule", None)
    return innermost(inner) if isinstance(inner, Rule) else rule
