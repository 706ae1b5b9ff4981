"""What a method brings to the reference detector."""

import dataclasses

from detassign.audit.methods import Method
from detassign.formulas.rotated import RotatedBox
from detassign.losses.criterion import Criterion
from detassign.losses.presets import criterion as make_criterion
from detassign.rules.autoassign import AutoAssign
from detassign.rules.presets import find_preset
from detassign.structures.grid import Grid


def parts_of(method: Method, loss: str | None, canvas: tuple[int, int], classes: int) -> tuple[Grid, Criterion]:
    """New priors and a new criterion for the method, or with `loss`, that preset's under the method's rule."""
    name = loss or method.loss
    if name is None:
        raise ValueError("it is like no preset, so choose its loss with --loss")
    make_grid = find_preset(loss).grid if loss else method.grid
    if make_grid is None or find_preset(name).grid is None:
        raise ValueError(f"{name} assigns proposals or queries, which the reference detector does not have")
    rule = method.rule
    criterion = make_criterion(
        name, dataclasses.replace(rule, num_classes=classes) if isinstance(rule, AutoAssign) else rule
    )
    return make_grid(canvas), criterion


def check_detects(criterion: Criterion) -> None:
    if not criterion.channels(1).logits:
        raise ValueError("its loss teaches no classes; try its rule under another with --loss")
    if criterion.coder.geometry is RotatedBox:
        raise ValueError("its boxes are rotated, and COCO's AP is for upright ones")
