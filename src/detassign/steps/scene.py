"""The symbolic batch that a recipe works on, and the plan that grows in it."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import torch

from detassign.backends.plan import (
    FALSE,
    IMAGE,
    OBJECT,
    PRIOR,
    TRUE,
    ZERO,
    Argument,
    Buffer,
    Plan,
    Scan,
    Scratch,
    Slots,
    Sweep,
    Write,
)
from detassign.formulas.boxes import Box, Point
from detassign.formulas.expression import Expr, Value, constant, substitute
from detassign.formulas.ops import where
from detassign.formulas.rotated import RotatedBox
from detassign.steps import faults
from detassign.steps.pair import SLAB, Pair, Unsuitable, finite
from detassign.steps.scope import check_indices
from detassign.structures import layout
from detassign.structures.batch import Signature

_EACH_ROW = Slots(constant(1), TRUE, ZERO)


class Output(NamedTuple):
    """A tensor that a plan fills. Its shape is numbers and names from `SIZES`."""

    name: str
    dtype: torch.dtype
    shape: tuple[str | int, ...]
    zeroed: bool


class Scene:
    """One batch of any size and content.

    Attributes:
        pair: The fields that formulas are written in.
        usable: Whether the object takes part: it is valid and sound, and has some area inside the image.
        removed: Whether the prior takes no part, and ends as ignored. Set it before any search.
        regions_handled: Whether the rule has its own test for ignore regions.
    """

    def __init__(self, signature: Signature) -> None:
        self.outputs: list[Output] = []
        self.rankings: dict[Buffer, Expr] = {}  # See `check_columns`.
        self._scans: list[Scan] = []
        self._scratch_count = 0
        boxes, labels = (
            self.scratch(torch.float32, "object", 9 if signature.rotated[0] else 4),
            self.scratch(torch.int32, "object"),
        )
        self.pair = Pair(signature, boxes, labels)
        self.has_regions = "ignore_boxes" in self.pair.tensors
        self.regions_handled = False
        self.amendment: Any = signature.amendment
        self.usable = self._admit_objects() if signature.admits else TRUE
        self.removed = self._invalid_priors()

    def scratch(self, dtype: torch.dtype, per: Literal["object", "prior", "image"], width: int = 1) -> Scratch:
        self._scratch_count += 1
        return Scratch(self._scratch_count, dtype, per, width)

    def prior_element(self, dtype: torch.dtype) -> Expr:
        """A new number for each prior, which starts as 0."""
        return self.scratch(dtype, "prior")[IMAGE, PRIOR, 0]

    def output(self, name: str, dtype: torch.dtype, shape: tuple[str | int, ...], zeroed: bool = True) -> Argument:
        """A result of the plan. Unless it starts `zeroed`, the recipe must set all of it."""
        # Buffers are found by name, so the kernels would write into the other tensor, and past its end.
        if name in (*self.pair.tensors, faults.RECORD.name, *(output.name for output in self.outputs)):
            raise Unsuitable(f"names an output {name!r}, which an input or an earlier output is called")
        self.outputs.append(Output(name, dtype, shape, zeroed))
        return Argument(name, dtype, len(shape))

    def export_priors(self, **values: Value) -> list[Expr]:
        """Makes a `[B, A]` output of each value, and returns their elements."""
        elements = []
        for name, value in values.items():
            target = self.output(name, constant(value).dtype, ("images", "priors"), zeroed=False)
            self.add(Scan(Sweep(), (Write.of("set", target[IMAGE, PRIOR], value),)))
            elements.append(target[IMAGE, PRIOR])
        return elements

    def export_objects(self, **values: Value) -> None:
        """Makes an `[N]` output of each value."""
        for name, value in values.items():
            target = self.output(name, constant(value).dtype, ("objects",), zeroed=False)
            self.each_object(Write.of("set", target[OBJECT], value))

    def each_object(self, write: Write) -> None:
        self.add(Scan(_EACH_ROW, (write,)))

    def add(self, scan: Scan) -> None:
        scan = self.located(scan)
        check_indices(scan)
        if self._scans and _can_share(self._scans[-1], scan):
            earlier = self._scans.pop()
            scan = replace(earlier, writes=earlier.writes + scan.writes)
        self._scans.append(scan)

    def located(self, scan: Scan) -> Scan:
        """`scan` with each prior's slab looked up."""
        slab = self.pair.cell(layout.SLAB) if sum(self.pair.layout.shapes_per_cell) > 1 else ZERO
        return scan.rewritten(partial(substitute, replacements={SLAB: slab}))

    def per_prior(self, value: Value, among: Value = True) -> Expr:
        """`value`, which depends on no object, computed once for each prior `among` these. It is 0 for the others."""
        value = constant(value)
        stored = self.prior_element(value.dtype)
        value = value if finite(value) is TRUE else where(finite(value), value, float("nan"))
        self.add(Scan(Sweep(constant(among)), (Write.of("set", stored, value),)))
        return stored

    def has_objects(self) -> Expr:
        """Whether the image has a usable object."""
        flag = self.scratch(torch.int64, "image")[IMAGE, 0, 0]
        self.add(Scan(replace(_EACH_ROW, active=self.usable), (Write.of("set", flag, 1),)))
        return flag != 0

    def plan(self) -> Plan:
        tensors, stored = self.pair.tensors, (self.pair.label.detail, self.pair.stored[0].detail)
        if self.usable is TRUE and any(load.detail in stored for scan in self._scans for load in scan.loads()):
            raise ValueError("a plan that does not admit the objects must read them as given")
        image_of = {"objects": tensors["image"]} | ({"regions": tensors["ignore_image"]} if self.has_regions else {})
        visits_objects = any(not isinstance(scan.source, Sweep) for scan in self._scans)
        return Plan(tuple(self._scans), image_of, tensors["boxes"] if visits_objects else None)

    def _admit_objects(self) -> Expr:
        """Checks the objects, and stores them so that no later formula can go out of range on a bad one."""
        pair, tensors = self.pair, self.pair.tensors
        if self.has_regions:
            fault = faults.find(pair.given_box("ignore_boxes", OBJECT), tensors["ignore_image"][OBJECT])
            self.add(Scan(replace(_EACH_ROW, active=fault.found), faults.record(fault, region=True), over="regions"))
        box, label = pair.given_box("boxes", OBJECT), tensors["labels"][OBJECT]
        classes = pair.classes if "logits" in tensors or "scores" in tensors else None
        own: tuple[Value, ...] = ()
        extent = box
        if pair.is_rotated:
            own = rotated = RotatedBox(*(pair.given("boxes", OBJECT, column) for column in range(5)))
            box = rotated.bounds
            zero = box.width - box.width + (box.height - box.height)  # NaN if any number is.
            extent = Box(zero, zero, *rotated.size)
        fault = faults.find(extent, tensors["image"][OBJECT], label, classes)
        valid = tensors["valid"][OBJECT] if "valid" in tensors else TRUE
        usable = valid & ~fault.found & (extent.x2 > extent.x1) & (extent.y2 > extent.y1) & (box.x2 > 0) & (box.y2 > 0)
        size = pair.image_size
        if size is None and "prior_extent" in tensors:
            size = Point(pair.given("prior_extent", 0), pair.given("prior_extent", 1))
        if size is not None:
            usable &= ~((box.x1 >= size.x) | (box.y1 >= size.y))
        self.add(Scan(replace(_EACH_ROW, active=valid & fault.found), faults.record(fault, region=False)))
        admitted = self.scratch(torch.int32, "object")[OBJECT, 0]
        stored = zip((*pair.stored, pair.label, admitted), (*box, *own, label, 1), strict=True)
        self.add(Scan(_EACH_ROW, tuple(Write.of("set", target, value) for target, value in stored), keep=usable))
        return admitted != 0

    def _invalid_priors(self) -> Expr:
        pair = self.pair
        removed: Expr = FALSE if pair.layout.regular else ~pair.anchor.is_finite
        if "prior_valid" in pair.tensors:
            valid = pair.tensors["prior_valid"]
            removed |= ~valid[(IMAGE, PRIOR)[2 - valid.ndim :]]
        return removed


def _can_share(earlier: Scan, later: Scan) -> bool:
    """Whether two scans visit the same pairs and do not depend on each other, so that one pass can serve both."""

    def pairs(scan: Scan) -> list[object]:
        return [scan.over, scan.per_channel, type(scan.source), *map(id, replace(scan, writes=()).formulas())]

    written = {write.buffer for write in earlier.writes}
    touched = {load.detail for load in later.loads()} | {write.buffer for write in later.writes}
    return pairs(earlier) == pairs(later) and written.isdisjoint(touched)
