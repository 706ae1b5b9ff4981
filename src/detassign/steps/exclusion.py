"""Priors that a rule must not teach as background: in padding, across the border, or in an ignore region."""

from typing import Literal

from detassign.backends.plan import FALSE, OBJECT
from detassign.formulas.boxes import Box, depth, iof
from detassign.formulas.expression import Expr, Value
from detassign.formulas.ops import ceil, floor
from detassign.steps.pair import Unsuitable
from detassign.steps.scene import Scene
from detassign.steps.search import anchors_reaching, centered_in, touching

_ROUNDING = 0.01  # Of a cell: the centre of a box with rounded corners may fall just short of its own cell.


def in_padding(scene: Scene) -> Value:
    """Whether the prior's cell lies wholly beyond its image's own size."""
    pair = scene.pair
    if "image_sizes" not in pair.tensors or pair.layout.strides is None:
        return FALSE
    assert pair.image_size is not None
    slack = _ROUNDING if pair.layout.offset < 1 else -_ROUNDING
    x, y = (
        floor(center / stride + slack) >= ceil(size / stride)
        for center, stride, size in zip(pair.center, pair.stride, pair.image_size, strict=True)
    )
    return x | y


def across_border(scene: Scene, anchor: Box, allowed: float, inclusive: bool) -> Value:
    """Whether `anchor` reaches more than `allowed` pixels outside its image."""
    size = scene.pair.image_size
    if size is None:
        raise Unsuitable("tests the image's border: give Priors an image_size, or Objects image_sizes")
    right, bottom = size.x + allowed, size.y + allowed
    inside = (anchor.x2 <= right) & (anchor.y2 <= bottom) if inclusive else (anchor.x2 < right) & (anchor.y2 < bottom)
    return ~((anchor.x1 >= -allowed) & (anchor.y1 >= -allowed) & inside)


def in_crowd(scene: Scene, anchor: Box, threshold: float, over: Literal["prior", "region"]) -> Expr:
    """The published crowd test: an ignore region covers more than `threshold` of `anchor`, or the reverse.

    As published, it does not apply to an image without objects.
    """
    scene.regions_handled = True
    region = _region(scene)
    if scene.pair.layout.regular and scene.pair.layout.has_boxes:
        near = anchors_reaching(scene, region, over="regions")
    else:
        near = touching(scene, anchor, region, over="regions")
    covered = iof(anchor, region) if over == "prior" else iof(region, anchor)
    return near.where(scene.has_objects()).where(covered > threshold).covers_prior()


def in_region(scene: Scene) -> Expr:
    """Whether the prior's centre lies inside an ignore region."""
    return centered_in(scene, _region(scene), over="regions").covers_prior()


def predicts_in_region(scene: Scene) -> Expr:
    """Whether the prior's predicted box is centred inside an ignore region: the test for queries, which lie nowhere."""
    scene.regions_handled = True
    region, center = _region(scene), scene.pair.predicted.center
    return (
        touching(scene, Box(*center, *center), region, over="regions").where(depth(center, region) > 0).covers_prior()
    )


def _region(scene: Scene) -> Box:
    return scene.pair.given_box("ignore_boxes", OBJECT)
