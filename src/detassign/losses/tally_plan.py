"""A tally as two plans, for its sums and for their gradients.

A list of the positives takes some 250 small operations, and on a GPU each costs more to launch than to run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from detassign.backends import backend, backend_for, dense
from detassign.backends.plan import CHANNEL, IMAGE, OBJECT, PRIOR, Scan, Sweep, Write
from detassign.formulas.dual import Dual
from detassign.formulas.expression import Expr, Value, variable
from detassign.formulas.ops import clamp, where
from detassign.losses.coders import Coder
from detassign.losses.decoding import place_of
from detassign.losses.head import Head
from detassign.losses.positives import trained_on
from detassign.losses.reading import blank_like
from detassign.losses.summands import AtPositives, Classes, Objectness, Positive, Summand, taught_box
from detassign.losses.sums import as_background, hidden_classes
from detassign.steps.runner import run, trace
from detassign.steps.scene import Scene
from detassign.structures.batch import Batch, described
from detassign.structures.checks import check_tensor
from detassign.structures.memory import allocate

_OUTPUTS = ("logits", "regression", "objectness")


def planned_sums(head: Head, terms: tuple[Summand, ...], counts: tuple[AtPositives, ...]) -> tuple[Tensor, Tensor]:
    """`[T, B]` and `[K, B]`."""
    assignment, plans = head.assignment, _Plans(head.coder, terms, counts, head.first_class_row)
    tensors = {"matched": assignment.matched, "trained": trained_on(assignment), "regression": head.outputs.regression}
    if head.outputs.objectness is not None:
        tensors["objectness"] = head.outputs.objectness
    if any(getattr(summand, "rating", None) == "quality" for summand in (*terms, *counts)):
        tensors["quality"] = assignment.quality.detach()
    if assignment.rescue is not None:
        tensors["outside"] = assignment.rescue.outside
    if (hidden := hidden_classes(assignment)) is not None and any(isinstance(term, Classes) for term in terms):
        check_tensor("ignored_classes", hidden, (*assignment.matched.shape, head.classes.channels), (torch.bool,))
        tensors |= {"hidden": hidden, "any_hidden": hidden.view(torch.uint8).amax(2)}
    batch = Batch(head.priors, assignment.objects, head.classes, check=False).extended(0, **tensors)
    return _Sums.apply(plans, batch, *head.outputs)  # type: ignore[no-any-return]


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plans: "_Plans", batch: Batch, *outputs: Any) -> tuple[Tensor, Tensor]:
        tensors, terms = batch.tensors, len(plans.terms)
        # Pseudo-labels come from a teacher in inference mode, whose tensors cannot be saved.
        ctx.save_for_backward(*[tensor.clone() if tensor.is_inference() else tensor for tensor in tensors.values()])
        ctx.plans, ctx.names, ctx.signature, ctx.sizes = plans, tuple(tensors), batch.signature(False), batch.sizes
        ctx.backend = backend_for(batch.device)  # Autograd's thread for a GPU does not see the caller's choice.

        table = allocate((terms + len(plans.counts), *tensors["matched"].shape), torch.float32, batch.device, True)
        for row, term in plans.dense_terms():
            dense.sums(term, tensors["logits"], own := table[row], into=own)
        tensors["table"] = table.permute(1, 2, 0)
        run(plans, batch, "sums", admits=False)
        sums = table.sum(2)
        ctx.mark_non_differentiable(counts := sums[terms:])
        return sums[:terms], counts

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scales: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        tensors, plans = dict(zip(ctx.names, ctx.saved_tensors, strict=True)), ctx.plans
        wanted = [name for name, needed in zip(_OUTPUTS, ctx.needs_input_grad[2:], strict=True) if needed]
        dense_terms = list(plans.dense_terms()) if "logits" in wanted else []
        for name in wanted:
            tensors[f"{name} gradient"] = blank_like(tensors[name], zeroed=name != "logits" or not dense_terms)
        tensors["scales"] = scales
        with backend(ctx.backend):
            for row, term in dense_terms:
                scale = torch.where(tensors["trained"], scales[row, :, None], 0)
                dense.gradient(term, tensors["logits"], scale, scale, tensors["logits gradient"])
            traced = trace(plans, "gradients", ctx.signature._replace(tensors=described(tensors)))
            traced(tensors, ctx.sizes, scales.device)
        return None, None, *[tensors.get(f"{name} gradient") for name in _OUTPUTS]


@dataclass(frozen=True)
class _Plans:
    """The table has a number for each prior and summand. Where all classes count, a dense pass has gone first."""

    coder: Coder
    terms: tuple[Summand, ...]
    counts: tuple[AtPositives, ...]
    first_class_row: int

    def dense_terms(self) -> Iterator[tuple[int, dense.Term]]:
        for row, summand in enumerate(self.terms):
            if isinstance(summand, Classes) and not summand.positives_only:
                yield row, dense.Term(as_background, summand.term)

    def sums(self, scene: Scene) -> None:
        prior, pair, at_positives = _Prior(scene, self), scene.pair, []
        for row, summand in enumerate((*self.terms, *self.counts)):
            entry = pair.tensors["table"][IMAGE, PRIOR, row]
            if isinstance(summand, Objectness):
                _set(scene, Sweep(prior.trained), (entry, prior.objectness_loss(summand).value))
            elif isinstance(summand, AtPositives):
                at_positives.append((entry, Dual.of(summand.at(prior.positive)).value))
            elif summand.positives_only:
                at_positives.append((entry, pair.sum_over_classes(prior.each_class_loss(summand).value)))
            else:
                _set(scene, Sweep(~prior.trained), (entry, 0.0))
                if "hidden" in pair.tensors:
                    hidden = where(pair.tensors["hidden"][IMAGE, PRIOR, CHANNEL], prior.background(summand), 0.0)
                    _set(scene, prior.shadowed, (entry, entry - pair.sum_over_classes(hidden)))
                counted = where(prior.own_is_hidden, 0.0, prior.background(summand, prior.label))
                at_positives.append((entry, entry - counted + prior.own_class_loss(summand).value))
        _set(scene, prior.positives, *[(entry, value + prior.bad_label) for entry, value in at_positives])

    def gradients(self, scene: Scene) -> None:
        prior, tensors, total = _Prior(scene, self), scene.pair.tensors, Dual.of(0.0)
        of_logits, of_regression, of_objectness = (tensors.get(f"{name} gradient") for name in _OUTPUTS)
        at_positives = []
        for row, summand in enumerate(self.terms):
            scale = tensors["scales"][row, IMAGE]
            if isinstance(summand, AtPositives):
                total += summand.at(prior.positive) * scale
            elif isinstance(summand, Objectness) and of_objectness:
                slope = prior.objectness_loss(summand).slope(_OBJECTNESS) * scale
                _set(scene, Sweep(prior.trained), (of_objectness[IMAGE, PRIOR], slope))
            elif isinstance(summand, Classes) and of_logits:
                each = of_logits[IMAGE, PRIOR, CHANNEL]
                if summand.positives_only:
                    _set(scene, prior.positives, (each, prior.each_class_loss(summand).slope(_LOGIT) * scale))
                    continue
                if "hidden" in tensors:
                    _set(scene, prior.shadowed, (each, where(tensors["hidden"][IMAGE, PRIOR, CHANNEL], 0.0, each)))
                # It replaces the background's gradient. Added to that, the two would cancel in half precision.
                slope = prior.own_class_loss(summand).slope(_LOGIT) * scale
                at_positives.append((of_logits[IMAGE, PRIOR, prior.label], slope))
        if of_objectness and _OBJECTNESS in total.slopes:
            at_positives.append((of_objectness[IMAGE, PRIOR], total.slope(_OBJECTNESS)))
        if of_regression:
            at_positives += [(of_regression[*prior.row, n], slope) for n, slope in enumerate(prior.box_slopes(total))]
        _set(scene, prior.positives, *at_positives)


# The numbers of the inputs that slopes are taken for. Those of the raw box outputs are their channels.
_LOGIT, _OBJECTNESS, _LAST_CODE = -1, -2, -3


class _Prior:
    """What the plans read at one prior."""

    def __init__(self, scene: Scene, plans: _Plans) -> None:
        pair, tensors, coder = scene.pair, scene.pair.tensors, plans.coder
        self._tensors, owner = tensors, tensors["matched"][IMAGE, PRIOR]
        self.trained, self._is_positive = tensors["trained"][IMAGE, PRIOR], owner >= 0
        self.positives = Sweep(self.trained & self._is_positive & (owner < variable("objects")), owner)
        # A GPU reports a label that is out of range only at a later call. Until then, the loss is NaN.
        given = tensors["labels"][OBJECT]
        self.label = clamp(given, 0, pair.classes - 1)
        self.bad_label = where(self.label == given, 0.0, torch.nan) if "logits" in tensors else 0.0
        self.own_is_hidden: Value = False
        if "hidden" in tensors:
            self.shadowed = Sweep(self.trained & (tensors["any_hidden"][IMAGE, PRIOR] != 0))
            self.own_is_hidden = tensors["hidden"][IMAGE, PRIOR, self.label]

        self.row = (IMAGE, PRIOR, self.label + plans.first_class_row)[: tensors["regression"].ndim - 1]
        outputs = [self._read("regression", n, *self.row, n) for n in range(coder.channels)]
        # In two stages, so that a box term carries four slopes, and not one for each of 64 bins.
        self._summary = coder.traced_summary(outputs)
        place = place_of(pair)
        columns = [pair.given("boxes", OBJECT, n) for n in range(4 + pair.is_rotated)]
        self.positive = Positive(
            coder,
            place,
            taught_box(coder, columns, place.center, tensors["outside"][OBJECT] if "outside" in tensors else None),
            outputs,
            [Dual.input(number.value, _LAST_CODE - n) for n, number in enumerate(self._summary)],
            self._read("objectness", _OBJECTNESS, IMAGE, PRIOR) if "objectness" in tensors else None,
            pair.given("quality", IMAGE, PRIOR) if "quality" in tensors else None,
            pair.padded_size if pair.layout.has_size else None,
        )

    def box_slopes(self, loss: Dual) -> list[Expr]:
        """With respect to the raw box outputs."""
        whole = sum((number * loss.slope(_LAST_CODE - n) for n, number in enumerate(self._summary)), loss)
        return [whole.slope(n) for n in range(len(self.positive.outputs))]

    def objectness_loss(self, summand: Objectness) -> Dual:
        return Dual.of(summand.term.at_target(self.positive.objectness, where(self._is_positive, 1.0, 0.0)))

    def background(self, summand: Classes, column: Expr = CHANNEL) -> Expr:
        return Dual.of(summand.term.background(self._logit(column))).value

    def own_class_loss(self, summand: Classes) -> Dual:
        return Dual.of(summand.term.at_positive(self._logit(self.label), self.positive.rating(summand.rating)))

    def each_class_loss(self, summand: Classes) -> Dual:
        target = where(self.label == CHANNEL, self.positive.rating(summand.rating), 0.0)
        return Dual.of(summand.term.at_target(self._logit(CHANNEL), target))

    def _logit(self, column: Expr) -> Dual:
        return self._read("logits", _LOGIT, IMAGE, PRIOR, column)

    def _read(self, name: str, number: int, *index: Value) -> Dual:
        """An infinity reads as NaN, so that no term can hide it."""
        output = self._tensors[name][index]
        return Dual.input(output + (output - output), number)


def _set(scene: Scene, priors: Sweep, *values: Sequence[Value]) -> None:
    if values:
        scene.add(Scan(priors, tuple(Write.of("set", target, value) for target, value in values)))
