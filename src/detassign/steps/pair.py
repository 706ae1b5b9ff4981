"""What a formula can know about one object and one prior."""

import math
from collections.abc import Sequence

import torch

from detassign.backends.plan import CHANNEL, IMAGE, OBJECT, PRIOR, TRUE, Argument, Scratch
from detassign.formulas.boxes import Box, Point
from detassign.formulas.classes import Chance
from detassign.formulas.expression import Expr, Value, cast, constant, node, substitute, variable, walk
from detassign.formulas.ops import exp, maximum, sigmoid, where
from detassign.formulas.rotated import RotatedBox
from detassign.structures import layout
from detassign.structures.batch import PREDICTED, Signature

# The prior's level and shape. It stays a variable until a scan is made, since a search knows it without any prior.
SLAB = variable("slab")

_UPRIGHT_ONLY = "takes upright boxes, with four corners; for rotated ones, use the preset yolov8_obb"


class Unsuitable(ValueError):
    """The call lacks something that the rule reads. The text completes "<rule> ...", and the caller adds the rule."""


class Pair:
    """The fields of a pair, as expressions. A tensor is read only if a formula uses its field."""

    def __init__(self, signature: Signature, boxes: Scratch, labels: Scratch) -> None:
        self.layout = signature.layout
        self.tensors = {name: Argument(name, dtype, ndim) for name, dtype, ndim in signature.tensors}
        self._background_first = signature.background_first
        self.is_rotated, self._predicts_rotated = signature.rotated
        self.stored = [boxes[OBJECT, column] for column in range(boxes.width)]
        self.bounds = Box(*self.stored[:4])  # The object, or the upright box around a rotated one.
        self.label = labels[OBJECT, 0]
        self.object_index, self.prior_index = OBJECT, PRIOR

    @property
    def object(self) -> Box:
        if self.is_rotated:
            raise Unsuitable(_UPRIGHT_ONLY)
        return self.bounds

    @property
    def rotated_object(self) -> RotatedBox:
        """An upright one has the angle 0."""
        return RotatedBox(*self.stored[4:]) if self.is_rotated else RotatedBox.of(self.bounds)

    def given(self, name: str, *index: Value) -> Expr:
        """An element of a tensor that came with the call, as float32."""
        return cast(self.tensors[name][index], torch.float32)

    def given_box(self, name: str, *index: Value) -> Box:
        return Box(*(self.given(name, *index, corner) for corner in range(4)))

    @property
    def image_size(self) -> Point | None:
        """The image's own width and height, if they are known."""
        if "image_sizes" in self.tensors:
            return Point(self.given("image_sizes", IMAGE, 1), self.given("image_sizes", IMAGE, 0))
        return self.padded_size if self.layout.has_size else None

    @property
    def padded_size(self) -> Point:
        """The width and height that the priors cover."""
        if not self.layout.has_size:
            raise Unsuitable("measures in shares of the image: give Priors an image_size")
        return Point(*(cast(variable(side), torch.float32) for side in ("width", "height")))

    # The prior

    def cell(self, field: int) -> Expr:
        return self.tensors["cells"][field, PRIOR]

    def slab(self, field: int) -> Expr:
        return self.tensors["slabs"][SLAB, field]

    @property
    def level(self) -> Expr:
        return SLAB if max(self.layout.shapes_per_cell) == 1 else self.slab(layout.LEVEL)

    @property
    def levels(self) -> int:
        return len(self.layout.shapes_per_cell)

    def per_level(self, values: Sequence[Value], level: Expr | None = None) -> Value:
        """The one of `values` that belongs to the prior's level, or to the given one."""
        chosen, level = values[-1], self.level if level is None else level
        for number, value in enumerate(values[:-1]):
            chosen = where(level == number, value, chosen)
        return chosen

    def at_level(self, value: Value, level: int) -> Expr:
        """A result that was folded `per_level`, on the given level."""
        return substitute(constant(value), {self.level: constant(level)})

    @property
    def cells(self) -> Point:
        """The columns and rows of the prior's level."""
        self._require_grid()
        return Point(self.slab(layout.COLUMNS), self.slab(layout.ROWS))

    @property
    def position(self) -> Point:
        """The prior's column and row."""
        self._require_grid()
        return Point(self.cell(layout.COLUMN), self.cell(layout.ROW))

    def in_cells(self, point: Point) -> Point:
        """`point` in strides of the prior's level."""
        return Point(point.x / self.stride.x, point.y / self.stride.y)

    def _require_grid(self) -> None:
        if not self.layout.regular:
            raise Unsuitable("works on the cells of a Grid, and cannot take Priors")

    @property
    def strides(self) -> list[float]:
        """Each level's stride along x, as Python numbers."""
        return [x for _, x in self._known_strides()]

    def _known_strides(self) -> tuple[tuple[float, float], ...]:
        if self.layout.strides is None:
            raise Unsuitable("measures in strides: use a Grid, or give Priors its level_sizes and strides")
        return self.layout.strides

    @property
    def stride(self) -> Point:
        self._known_strides()
        return Point(self.given("slab_sizes", SLAB, layout.STRIDE_X), self.given("slab_sizes", SLAB, layout.STRIDE_Y))

    @property
    def shape(self) -> Point:
        """The anchor's width and height."""
        if not self.layout.has_boxes:
            raise Unsuitable("needs anchor boxes, and the grid has points: give it shapes, or use default_grid()")
        if not self.layout.regular:
            return self.anchor.size
        return Point(*(self.given("slab_sizes", SLAB, field) for field in (layout.SHAPE_WIDTH, layout.SHAPE_HEIGHT)))

    @property
    def center(self) -> Point:
        if not self.layout.regular:
            return self.anchor.center
        column, row = (cast(self.cell(field), torch.float32) for field in (layout.COLUMN, layout.ROW))
        return Point((column + self.layout.offset) * self.stride.x, (row + self.layout.offset) * self.stride.y)

    @property
    def anchor(self) -> Box:
        if self.layout.regular:
            return Box.around(self.center, self.shape.times(0.5))
        return self.given_box("prior_boxes", *(IMAGE, PRIOR)[3 - self.tensors["prior_boxes"].ndim :])

    def anchor_or_square(self, scale: float) -> Box:
        """The anchor; for a prior that is a point, the square of `scale` strides around it."""
        if self.layout.has_boxes and (self.layout.regular or self.layout.strides is None):
            return self.anchor
        square = Box.around(self.center, self.stride.times(scale / 2))
        if self.layout.regular:
            return square
        is_point = (self.anchor.width == 0) & (self.anchor.height == 0)
        return Box(*(where(is_point, made, given) for made, given in zip(square, self.anchor, strict=True)))

    # The prior's prediction

    def _predicted(self, name: str, what: str, *index: Value) -> Expr:
        if name not in self.tensors:
            raise Unsuitable(f"reads predictions: pass Predictions with {what}")
        return self.tensors[name][IMAGE, PRIOR, *index]

    @property
    def predicted(self) -> Box:
        if self._predicts_rotated:
            raise Unsuitable(_UPRIGHT_ONLY)
        return Box(*(self._predicted("predicted_boxes", "boxes", corner) for corner in range(4)))

    @property
    def rotated_predicted(self) -> RotatedBox:
        if not self._predicts_rotated:
            return RotatedBox.of(self.predicted)
        return RotatedBox(*(self._predicted("predicted_boxes", "boxes", column) for column in range(5)))

    @property
    def has_predicted(self) -> bool:
        return "predicted_boxes" in self.tensors

    @property
    def has_objectness(self) -> bool:
        return "objectness" in self.tensors

    @property
    def objectness(self) -> Value:
        """As a probability."""
        return sigmoid(self._predicted("objectness", "objectness"))

    @property
    def classes(self) -> Expr:
        """How many classes the head has."""
        return variable("channels") - int(self._background_first is not None)

    @property
    def score(self) -> Value:
        """The probability of the object's class."""
        return self._probability(self._own_column)

    @property
    def _own_column(self) -> Expr:
        return self.label + int(bool(self._background_first))

    def chance(self, each: bool = False) -> Chance:
        """Of the object's class, or of `each` class in turn. From logits, its logarithms do not saturate."""
        column = CHANNEL if each else self._own_column
        if "scores" in self.tensors or self._background_first is not None:
            return Chance.of_probability(self._probability(column))
        return Chance.of_logit(self._output(column))

    @property
    def each_class(self) -> Expr:
        """The label of each class in turn."""
        return maximum(CHANNEL - 1, 0) if self._background_first else CHANNEL

    @property
    def each_score(self) -> Value:
        """The probability of each class in turn, inside `sum_over_classes` or `max_over_classes`."""
        return self._probability(CHANNEL)

    def sum_over_classes(self, term: Value) -> Expr:
        return node("class_sum", torch.float32, where(self._is_class, term, 0.0))

    def max_over_classes(self, term: Value) -> Expr:
        return node("class_max", torch.float32, where(self._is_class, term, -math.inf))

    @property
    def _is_class(self) -> Expr:
        if self._background_first is None:
            return TRUE
        return CHANNEL > 0 if self._background_first else self.classes > CHANNEL

    def _output(self, column: Expr) -> Expr:
        output = self._predicted("scores" if "scores" in self.tensors else "logits", "logits or scores", column)
        # `finite` cannot see into a fold over the classes. There an infinity becomes NaN, which reaches the total.
        return output + (output - output) if column is CHANNEL else output

    def _probability(self, column: Expr) -> Value:
        if "scores" in self.tensors:
            return self._output(column)
        if self._background_first is None:
            return sigmoid(self._output(column))
        highest = node("class_max", torch.float32, self._output(CHANNEL))
        total = node("class_sum", torch.float32, exp(self._output(CHANNEL) - highest))
        return exp(self._output(column) - highest) / total


def finite(*values: Value) -> Expr:
    """Whether every prediction that `values` read is finite."""
    poison = None
    for expr in walk(value for value in values if isinstance(value, Expr)):
        if expr.op == "load" and getattr(expr.detail, "name", "") in PREDICTED and "channel" not in expr.variables:
            poison = expr - expr if poison is None else poison + (expr - expr)
    return TRUE if poison is None else poison == 0
