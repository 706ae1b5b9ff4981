"""A change to a model that can be undone, and that follows the model through deepcopy and pickling."""

from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from detassign.integrations.lost_objects import LostObjects
from detassign.integrations.models import unwrapped
from detassign.rules.base import Rule
from detassign.steps.faults import check
from detassign.structures.assignment import Assignment

_ATTRIBUTE = "_detassign_patch"
_SET_EPOCH = "call set_epoch(model, epoch) before each epoch"


class Patch:
    """Plans replacements of instance attributes, and makes them in `install`, once nothing can be refused any more.

    It is not a module, so `state_dict` does not change. It also keeps the epoch for a host that has no hook for it.
    """

    epoch_remedy = _SET_EPOCH

    def __init__(self, model: nn.Module) -> None:
        self.model, self.lost_objects = model, LostObjects()
        self.epoch: int | None = None
        self._planned: list[tuple[object, str, object]] = []
        self._saved: list[tuple[object, str, list[object]]] = []
        self._steps = 0
        self.replace(model, "train", self.train)

    @staticmethod
    def within(model: nn.Module) -> list["Patch"]:
        """The patches that change `model` or any part of it, whichever object `patch` was given."""
        model = unwrapped(model)
        parts = set(model.modules())
        found = {vars(part)[_ATTRIBUTE]: part for part in model.modules() if _ATTRIBUTE in vars(part)}
        # In a patched model, another patch is that of a part which was copied, and serves nothing else.
        if any(patch.model is model for patch in found):
            return list(found)
        for patch, part in found.items():
            if patch.model not in parts and not parts >= patch._changed_parts():
                raise ValueError(
                    f"the {type(part).__name__} was patched as one part of a {type(patch.model).__name__}: "
                    "pass that model instead, or give this one parts of its own"
                )
        return list(found)

    @staticmethod
    def of(model: nn.Module) -> "Patch":
        found, name = Patch.within(model), type(unwrapped(model)).__name__
        if not found:
            raise ValueError(f"this {name} is not patched: call patch(model) first")
        if len(found) > 1:
            raise ValueError(f"this {name} has {len(found)} parts that were patched apart: pass one of them")
        return found[0]

    @classmethod
    def apply(cls, model: nn.Module, *settings: Any) -> None:
        """Takes the place of earlier patches, which stay if this one is refused."""
        earlier = Patch.within(model)
        for patch in earlier:
            patch.remove()
        try:
            made = cls(unwrapped(model), *settings)
        except BaseException:
            for patch in earlier:
                patch.install()
            raise
        if earlier:
            made.lost_objects, made.epoch = earlier[0].lost_objects, earlier[0].epoch
        made.install()

    def replace(self, owner: object, name: str, value: object) -> None:
        self._planned.append((owner, name, value))
        if isinstance(owner, nn.Module):
            self._planned.append((owner, _ATTRIBUTE, self))

    def install(self) -> None:
        for owner, name, value in self._planned:
            attributes = vars(owner)
            self._saved.append((owner, name, [attributes[name]] if name in attributes else []))
            attributes[name] = value

    def remove(self) -> None:
        while self._saved:
            owner, name, before = self._saved.pop()
            vars(owner).pop(name, None)
            vars(owner).update((name, value) for value in before)

    def _changed_parts(self) -> set[nn.Module]:
        return {owner for owner, _, _ in self._planned if isinstance(owner, nn.Module)} - {self.model}

    def check_parts(self) -> None:
        """A new head, as for other classes, would train by the stock rule."""
        for part in self._changed_parts().difference(self.model.modules()):
            raise RuntimeError(f"the model's {type(part).__name__} was replaced after patch(model): patch it again")

    def train(self, mode: bool = True) -> nn.Module:
        if mode:
            self.check_parts()
        # A loop that calls train() before each step does not begin an epoch with it.
        if not mode or (self._steps > 1 and self.epoch is None):
            self.end_epoch()
        self._steps = 0
        return type(self.model).train(self.model, mode)

    def count(self, assignment: Assignment) -> None:
        self.lost_objects.add(assignment)
        self._steps += 1

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.check_parts()
            self.end_epoch()
        self.epoch = epoch

    def epoch_for(self, rule: Rule) -> int | None:
        return require_epoch(rule, self.epoch, self.epoch_remedy)

    def end_epoch(self) -> None:
        counts = self.lost_objects.end_epoch(self.epoch)
        if counts is None:
            return
        if not (dist.is_available() and dist.is_initialized()) or dist.get_rank() == 0:
            self.show(str(counts))
        check()

    def show(self, line: str) -> None:
        print(line)


def require_epoch(rule: Rule, epoch: int | None, remedy: str = _SET_EPOCH) -> int | None:
    """Epochs cannot be counted instead: a resumed run would start its warm-up again. A mere evaluation is past it."""
    if epoch is None and torch.is_grad_enabled() and rule.core(0) is not rule.core(None):
        raise RuntimeError(
            f"{type(rule).__name__} has a warm-up, and the epoch is unknown: {remedy}, or give the rule warmup_epochs=0"
        )
    return epoch


def unpatch[Model: nn.Module](model: Model) -> Model:
    """Gives the model its own code back. It does nothing to a model that is not patched."""
    for patch in Patch.within(model):
        patch.remove()
    return model


def lost_objects(model: nn.Module) -> LostObjects:
    """The counts of objects without a positive. An epoch ends at `eval()`, `train()` or `set_epoch`."""
    return Patch.of(model).lost_objects


def set_epoch(model: nn.Module, epoch: int) -> None:
    """In a loop of your own, call it before each epoch, counted from 0, if the rule has a warm-up."""
    Patch.of(model).set_epoch(epoch)
