"""The last step of a recipe: from a matching to the dense results."""

import torch

from detassign.backends.plan import IMAGE, PRIOR, Scan, Sweep, Write
from detassign.formulas.expression import Value
from detassign.formulas.ops import where
from detassign.steps.exclusion import in_region
from detassign.steps.matching import Matching
from detassign.structures.assignment import BACKGROUND, IGNORED


def finish(positives: Matching, quality: Value = None, ignored: Value = False) -> None:
    """Makes the outputs `matched` and `quality`. A prior without an object is background, unless it is `ignored`."""
    scene = positives.scene
    ignored = scene.removed | ignored
    if scene.has_regions and not scene.regions_handled:
        ignored |= in_region(scene)
    label = where(positives.owner >= 0, positives.owner, where(ignored, IGNORED, BACKGROUND))
    scene.add(Scan(Sweep(), (Write.of("set", scene.output("matched", torch.int32)[IMAGE, PRIOR], label),)))
    if quality is not None:
        target = scene.output("quality", torch.float32)[IMAGE, PRIOR]
        scene.add(Scan(Sweep(), (Write.of("set", target, 0.0),)))
        positives.write(Write.of("set", target, quality))
