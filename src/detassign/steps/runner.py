"""Traces a recipe once for each kind of input, and runs its plan on a batch."""

from collections.abc import Hashable, Sequence
from functools import lru_cache

import torch
from torch import Tensor

from detassign import backends
from detassign.backends.plan import SIZES, Plan, Program
from detassign.steps import faults
from detassign.steps.authoring import check_hashable, explained
from detassign.steps.pair import Unsuitable
from detassign.steps.scene import Scene
from detassign.structures.batch import Batch, Signature
from detassign.structures.memory import allocate


class Traced:
    """A recipe's plan for one signature, with its program on each backend that has run it."""

    def __init__(self, rule: Hashable, recipe: str, signature: Signature) -> None:
        scene = Scene(signature)
        try:
            getattr(rule, recipe)(scene)
        except Unsuitable as lack:
            raise ValueError(f"{type(rule).__name__} {lack}") from None
        except (TypeError, AttributeError, RuntimeError) as error:
            raise explained(error) from error
        self.plan: Plan = scene.plan()
        self.outputs, self._admits = scene.outputs, signature.admits
        self.arguments = [argument.name for argument in self.plan.arguments()]
        self.inputs = [name for name in self.arguments if name in scene.pair.tensors]
        self._programs: dict[str, Program] = {}

    def shapes(self, sizes: Sequence[int]) -> list[list[int]]:
        """Those of the outputs."""
        named = dict(zip(SIZES, sizes, strict=True))
        return [[named[size] if isinstance(size, str) else size for size in output.shape] for output in self.outputs]

    def __call__(
        self, inputs: dict[str, Tensor], sizes: tuple[int, ...], device: torch.device, is_first: bool = True
    ) -> dict[str, Tensor]:
        """Only a call's first plan raises for a GPU's faults. A later one might find the call's own, or not yet."""
        backend = backends.backend_for(device)
        if backend not in self._programs:
            self._programs[backend] = backends.build(backend, self.plan)
        outputs = {
            output.name: allocate(shape, output.dtype, device, output.zeroed)
            for output, shape in zip(self.outputs, self.shapes(sizes), strict=True)
        }
        tensors = {**inputs, **outputs}
        if not self._admits:
            self._programs[backend]([tensors[name] for name in self.arguments], sizes)
            return outputs
        # Only Triton runs ahead of the device. The others have the answer already.
        watch = faults.watch(device) if backend == "triton" and device.type == "cuda" else None
        if watch and is_first:
            watch.raise_if_seen()
        record = watch.record.expand(sizes[0], -1) if watch else faults.blank(sizes[0], device)
        tensors[faults.RECORD.name] = record
        self._programs[backend]([tensors[name] for name in self.arguments], sizes)
        if watch:
            watch.refresh()
        else:
            faults.raise_any(record)
        return outputs


trace = lru_cache(maxsize=512)(Traced)


def run(rule: Hashable, batch: Batch, recipe: str = "recipe", admits: bool = True) -> dict[str, Tensor]:
    """The outputs of the method `recipe` of `rule`, by name. See `Signature` for `admits`."""
    if torch.compiler.is_compiling():
        # Imported late, and never used eagerly: it loads the compiler, and a custom operator's first call is slow.
        from detassign.steps.compiled import run_as_operator

        outputs = run_as_operator(rule, batch, recipe, admits)
    else:
        try:
            traced = trace(rule, recipe, batch.signature(admits))
        except TypeError:
            check_hashable(rule)
            raise
        inputs = {name: batch.checked(name) for name in traced.inputs}
        outputs = traced(inputs, batch.sizes, batch.device, not batch.checked_by)
    if admits:
        batch.checked_by.append(recipe)
    if batch.amendment is not None and "matched" in outputs:
        batch.amended.update(outputs)
    return outputs
