"""The settings by which anchor rules leave priors out."""

from dataclasses import dataclass
from typing import Literal

from detassign.formulas.boxes import Box
from detassign.formulas.expression import Expr
from detassign.rules.base import Rule
from detassign.steps.exclusion import across_border, in_crowd, in_padding
from detassign.steps.scene import Scene


@dataclass(frozen=True, kw_only=True)
class AnchorRule(Rule):
    """A rule on anchor boxes. The anchors that it leaves out end as ignored.

    Attributes:
        ignore_padding: Leave out cells beyond an image's own size, where `Objects` has `image_sizes`.
        allowed_border: Leave out anchors that reach further than this outside the image. `None` keeps them.
        border_inclusive: Keep an anchor that ends exactly on the right or bottom limit. MMDetection does not.
        crowd_iof: An anchor is in a crowd if an ignore region covers more than this share of it. With `None`, ignore
            regions act as in other rules: on background priors centred in them.
        crowd_over: Whose area the share is of.
    """

    ignore_padding: bool = True
    allowed_border: float | None = None
    border_inclusive: bool = False
    crowd_iof: float | None = 0.5
    crowd_over: Literal["prior", "region"] = "prior"

    def __post_init__(self) -> None:
        self._check_number("allowed_border", optional=True)
        self._check_number("crowd_iof", high=1, optional=True)
        self._check_choice("crowd_over", ("prior", "region"))

    def _remove_outside(self, scene: Scene, anchor: Box) -> None:
        if self.ignore_padding:
            scene.removed |= in_padding(scene)
        if self.allowed_border is not None:
            scene.removed |= across_border(scene, anchor, self.allowed_border, self.border_inclusive)

    def _remove_excluded(self, scene: Scene, anchor: Box) -> None:
        """Those outside, and those in a crowd."""
        self._remove_outside(scene, anchor)
        crowd = self._crowd(scene, anchor)
        if crowd is not None:
            scene.removed |= crowd

    def _crowd(self, scene: Scene, anchor: Box) -> Expr | None:
        if not scene.has_regions or self.crowd_iof is None:
            return None
        return in_crowd(scene, anchor, self.crowd_iof, self.crowd_over)
