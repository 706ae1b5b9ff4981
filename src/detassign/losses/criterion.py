"""What all criteria share: checks, assignment from raw outputs, normalisers over ranks, and the total."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
import torch.distributed as dist
from torch import Tensor, nn

from detassign.formulas.expression import Value
from detassign.formulas.rotated import RotatedBox
from detassign.losses.coders import Coder
from detassign.losses.decoding import decode
from detassign.losses.head import Head, Terms
from detassign.losses.outputs import Channels, HeadOutputs, Losses
from detassign.losses.positives import check_owners
from detassign.losses.reading import class_sums
from detassign.losses.settings import Checked
from detassign.losses.step import Step
from detassign.rules.autoassign import AutoAssign
from detassign.rules.base import Rule, check_objects
from detassign.rules.centernet import CenterNet
from detassign.rules.ensure_positives import EnsurePositives
from detassign.rules.freeanchor import FreeAnchor
from detassign.rules.guided_anchoring import GuidedAnchoring
from detassign.sampling.result import SampledAssignment
from detassign.structures.assignment import Assignment
from detassign.structures.batch import Batch
from detassign.structures.checks import FLOATS, check_tensor, widened
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.predictions import Predictions
from detassign.structures.priors import Priors

_NO_HARD_MATCH = {
    AutoAssign: "weighs every prior inside an object, and chooses no positives",
    FreeAnchor: "makes bags, and leaves the choice of positives to its own loss",
    CenterNet: "makes a heat map, whose one positive an object needs its penalty-reduced loss",
    GuidedAnchoring: "teaches where anchors are and their shapes, not classes and boxes",
}


@dataclass(eq=False, kw_only=True)
class Criterion(nn.Module, Checked):
    """A rule and a loss: `criterion(priors, objects, outputs)` gives `Losses`.

    Attributes:
        assigner: The rule.
        coder: What the head's box outputs mean.
        average_over_ranks: Whether normalisers are averaged over the processes of `torch.distributed`. Then every rank
            must make each call. In `eval()` mode they never are.
    """

    assigner: Rule
    coder: Coder
    average_over_ranks: bool = False

    # The rules that it is made for, and why no others; by default, all that choose positives.
    _rules: ClassVar[tuple[tuple[type[Rule], ...], str] | None] = None
    _has_objectness: ClassVar[bool] = False
    _on_pairs: ClassVar[bool] = False
    _scanned: ClassVar[tuple[str, ...]] = ("logits",)  # Outputs that its terms read everywhere.

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        nn.Module.__init__(module)  # Before any field is set, since a rule may be a module.
        return module

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._kinds():
            super().__setattr__(name, value)
        elif name not in vars(self) or vars(self)[name] is not value:
            super().__setattr__(name, value := self._checked(name, value))
            vars(self)[name] = value  # PyTorch keeps a module elsewhere, where the field's default would hide it.

    def _checked(self, name: str, value: Any) -> Any:
        value = super()._checked(name, value)
        if isinstance(value, Rule):
            self._check_pairing(value)
        return value

    def __post_init__(self) -> None:
        self._check_geometry()

    def _check_geometry(self) -> None:
        """Not when a field is set, since these two can only be changed one after the other."""
        box_term = getattr(self, "box_term", None)
        if box_term is not None and box_term.geometry is not self.coder.geometry:
            raise ValueError(f"{box_term} cannot compare the boxes of {self.coder}: only one of them is rotated")

    def channels(self, num_classes: int) -> Channels:
        """What a head for this criterion outputs at each prior."""
        return Channels(num_classes, self.coder.channels, int(self._has_objectness))

    def scores(self, outputs: HeadOutputs) -> Tensor:
        """`[B, A, C]`: the confidence of each detection, for inference. Its box is `coder.decode`."""
        assert outputs.logits is not None
        scores = widened(outputs.logits).sigmoid()
        if outputs.objectness is None or not self.channels(1).objectness:
            return scores
        return scores * widened(outputs.objectness).sigmoid()[..., None]

    def forward(
        self,
        priors: Grid | Priors,
        objects: Objects,
        outputs: HeadOutputs,
        second: HeadOutputs | None = None,
        *,
        generator: torch.Generator | None = None,
        epoch: float | None = None,
    ) -> Losses:
        """`second` is the one-to-one or auxiliary head. `epoch` counts from 0; without it, warm-ups are over."""
        if second is not None:
            raise ValueError(f"{type(self).__name__} trains one head, and was given two")
        return self._one_head(self.assigner, priors, objects, outputs, outputs, generator, epoch)

    def assign(
        self,
        priors: Grid | Priors,
        objects: Objects,
        outputs: HeadOutputs,
        *,
        generator: torch.Generator | None = None,
        epoch: float | None = None,
    ) -> Assignment:
        """The rule's result for a head's raw outputs, without the loss."""
        self._check_outputs(priors, objects, outputs)
        predictions, _ = self._predictions(self.assigner.core(epoch), priors, objects, outputs)
        return self.assigner(priors, objects, predictions, generator=generator, epoch=epoch)

    def from_assignment(
        self, priors: Grid | Priors, assignment: Assignment, outputs: HeadOutputs, *, epoch: float | None = None
    ) -> Losses:
        """One head's loss for an assignment that was made already, such as one that you mined."""
        self._check_outputs(priors, assignment.objects, outputs)
        head = self._head(priors, assignment, outputs, None, epoch)
        check_objects(Batch(priors, assignment.objects, head.classes))
        check_owners(assignment)
        return self._total(head, [])

    def _terms(self, head: Head) -> Terms:
        """Override this with a `tally`, which is faster; or else `_listed_terms`."""
        terms = self._listed_terms(Step(head, self._on_pairs))
        return Terms(tuple(terms), torch.stack(list(terms.values())))

    def _listed_terms(self, step: Step) -> dict[str, Tensor]:
        raise NotImplementedError

    def _one_head(
        self,
        rule: Rule,
        priors: Grid | Priors,
        objects: Objects,
        outputs: HeadOutputs,
        judged: HeadOutputs,
        generator: torch.Generator | None,
        epoch: float | None,
    ) -> Losses:
        """The loss of `outputs`, where the rule goes by the outputs `judged`."""
        self._check_outputs(priors, objects, outputs)
        core = rule.core(epoch)
        predictions, diverged = self._predictions(core, priors, objects, judged)
        assignment = rule(priors, objects, predictions, generator=generator, epoch=epoch)
        return self._total(self._head(priors, assignment, outputs, core, epoch), diverged)

    def _head(
        self,
        priors: Grid | Priors,
        assignment: Assignment,
        outputs: HeadOutputs,
        rule: Rule | None,
        epoch: float | None,
    ) -> Head:
        _check_assignment(assignment, outputs)
        wanted, (logits, regression, objectness) = self.channels(1), outputs
        read = HeadOutputs(logits if wanted.logits else None, regression, objectness if wanted.objectness else None)
        classes = Predictions(self._class_outputs(outputs), background_column=self._background_column)
        return Head(priors, assignment, read, classes, self.coder, rule, epoch)

    def _predictions(
        self, rule: Rule, priors: Grid | Priors, objects: Objects, outputs: HeadOutputs
    ) -> tuple[Predictions, list[Tensor]]:
        """Also gives zeros, with a NaN if an output that only the rule reads is not finite: it would skip that."""
        logits, objectness = self._class_outputs(outputs), outputs.objectness if self.channels(1).objectness else None
        classes = Predictions(logits, background_column=self._background_column)  # The labels are checked against it.
        if not rule.reads_predictions:
            return classes, []
        if outputs.regression.ndim == 4:
            raise ValueError(f"{type(rule).__name__} reads one box for each prior, and the head has one for each class")
        windowed = None if isinstance(rule, nn.Module) else rule  # A plan is kept for as long as its key.
        boxes, flag = decode(self.coder, windowed, priors, objects, outputs.regression, classes)
        diverged = [flag]
        for name, tensor in (("logits", logits), ("objectness", None if objectness is None else objectness[..., None])):
            if tensor is not None and name not in self._scanned:
                diverged.append(class_sums(_nothing, None, tensor.detach()).sum(1))
        return Predictions(logits, boxes, objectness, background_column=self._background_column), diverged

    def _class_outputs(self, outputs: HeadOutputs) -> Tensor | None:
        return outputs.logits if self.channels(1).logits else None

    @property
    def _background_column(self) -> int | None:
        """That of a softmax over the logits."""
        return None

    def _total(self, head: Head, diverged: list[Tensor]) -> Losses:
        names, values = self._terms(head)
        # Every gradient is then NaN too, whichever term met the fault, and a gradient scaler skips the step.
        values = values * (torch.cat([values.detach(), *diverged]).sum() * 0 + 1)
        return Losses(values.sum(), dict(zip(names, values.unbind(), strict=True)), head.assignment)

    def _averaged(self, *normalisers: Tensor) -> tuple[Tensor, ...]:
        """They have no gradient, and are averaged in one exchange."""
        if not (self.average_over_ranks and self.training and dist.is_available() and dist.is_initialized()):
            return tuple(normaliser.detach() for normaliser in normalisers)
        values = torch.stack([normaliser.detach().float() for normaliser in normalisers])
        dist.all_reduce(values)
        return (values / dist.get_world_size()).unbind()

    def _check_pairing(self, rule: Rule) -> None:
        core = rule if isinstance(rule, EnsurePositives) and self._rules is not None else rule.core(None)
        if self._rules is not None and not isinstance(core, self._rules[0]):
            names = " or ".join(kind.__name__ for kind in self._rules[0])
            raise ValueError(f"{type(self).__name__} works with {names}, not {type(core).__name__}: {self._rules[1]}")
        for kind, reason in _NO_HARD_MATCH.items() if self._rules is None else ():
            if isinstance(core, kind):
                raise ValueError(f"{type(self).__name__} cannot work with {kind.__name__}, which {reason}")

    def _check_outputs(self, priors: Grid | Priors, objects: Objects, outputs: HeadOutputs) -> None:
        if not (
            isinstance(priors, Grid | Priors) and isinstance(objects, Objects) and isinstance(outputs, HeadOutputs)
        ):
            given = ", ".join(type(value).__name__ for value in (priors, objects, outputs))
            raise TypeError(f"a criterion takes a Grid or Priors, then Objects, then HeadOutputs; got {given}")
        self._check_geometry()
        self.coder.check_priors(priors)
        if objects.rotated and self.coder.geometry is not RotatedBox:
            raise ValueError(
                f"the objects are rotated, and {self.coder} writes upright boxes: use the criterion yolov8_obb"
            )
        wanted = self.channels(1)
        for name, last in zip(wanted._fields, self._last_axes(outputs), strict=True):
            if getattr(wanted, name):
                if getattr(outputs, name) is None:
                    raise ValueError(f"{type(self).__name__} reads {name}, which the HeadOutputs lack")
                check_tensor(
                    name, getattr(outputs, name), (*self._rows(name, priors, objects), *last), FLOATS, objects.boxes
                )

    def _rows(self, name: str, priors: Grid | Priors, objects: Objects) -> tuple[int, int]:
        return objects.batch_size, priors.count

    def _last_axes(self, outputs: HeadOutputs) -> tuple[tuple[int | str, ...], ...]:
        return ("C",), (self.channels(1).regression,), ()


def _check_assignment(assignment: Assignment, outputs: HeadOutputs) -> None:
    """Kernels read these tensors with no test of their bounds."""
    like, rows, objects = outputs.regression, outputs.regression.shape[:2], len(assignment.objects)
    check_tensor("assignment.matched", assignment.matched, rows, (torch.int32,), like)
    if assignment._quality is not None:
        check_tensor("assignment.quality", assignment._quality, rows, FLOATS, like)
    if isinstance(assignment, SampledAssignment):
        check_tensor("assignment.sampled", assignment.sampled, rows, (torch.bool,), like)
    if assignment.rescue is not None:
        check_tensor("assignment.rescue.outside", assignment.rescue.outside, (objects,), (torch.bool,), like)


def _nothing(_: None, output: Value, given: Value) -> Value:
    return output - output
