"""What the detector predicts at each prior."""

from torch import Tensor

from detassign.structures.checks import FLOATS, box_width, check_tensor, widened


class Predictions:
    """A head's outputs, in any float type and any memory layout. They are neither copied nor changed.

    Args:
        logits: `[B, A, C]`: class logits, each read through a sigmoid.
        boxes: `[B, A, 4]`: decoded boxes, x1, y1, x2, y2 in pixels; or `[B, A, 5]`, rotated as in `Objects`.
        objectness: `[B, A]`: logits of an objectness, centerness or IoU branch. Logits even beside `scores`.
        scores: `[B, A, C]`: class probabilities, in place of `logits`.
        background_column: For a softmax head, which has one more column: 0 if background is first, `C` if it is last.
    """

    def __init__(
        self,
        logits: Tensor | None = None,
        boxes: Tensor | None = None,
        objectness: Tensor | None = None,
        *,
        scores: Tensor | None = None,
        background_column: int | None = None,
    ) -> None:
        self.logits, self.scores, self.boxes, self.objectness = logits, scores, boxes, objectness
        self.background_column = background_column
        self._check()
        if background_column == -1:
            self.background_column = self.channels - 1

    def _check(self) -> None:
        if self.logits is not None and self.scores is not None:
            raise ValueError("give either logits or scores, not both")
        first = None
        for name, tensor, last in (
            ("logits", self.logits, ("C",)),
            ("scores", self.scores, ("C",)),
            ("predicted boxes", self.boxes, (box_width(self.boxes),)),
            ("objectness", self.objectness, ()),
        ):
            if tensor is not None:
                check_tensor(name, tensor, (*(("B", "A") if first is None else first.shape[:2]), *last), FLOATS, first)
                first = tensor
        classes, column = self.logits if self.scores is None else self.scores, self.background_column
        self.channels = 0 if classes is None else classes.shape[2]
        if classes is not None and self.channels < 1 + (column is not None):
            raise ValueError(f"the class outputs have shape {list(classes.shape)}; expected at least one class")
        if column is not None and (classes is None or column not in (0, -1, self.channels - 1)):
            raise ValueError(
                f"background_column is {column}; expected the first or the last of {self.channels} columns"
            )

    @property
    def classes(self) -> int:
        """How many classes the head has; 0 without class outputs."""
        return self.channels - (self.background_column is not None)

    def score_at(self, image: Tensor, prior: Tensor, label: Tensor) -> Tensor:
        """The probabilities of some entries, with their gradients."""
        column = label + (self.background_column == 0)
        if self.scores is not None:
            return widened(self.scores[image, prior, column])
        assert self.logits is not None
        if self.background_column is None:
            return widened(self.logits[image, prior, column]).sigmoid()
        return widened(self.logits[image, prior]).softmax(-1).gather(-1, column[..., None])[..., 0]

    def __repr__(self) -> str:
        given = {name: list(value.shape) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return f"Predictions({', '.join(f'{name}={shape}' for name, shape in given.items())})"
