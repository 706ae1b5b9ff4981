"""The last step of a recipe: from a matching to the dense results."""

from detassign.backends.plan import Write
from detassign.formulas.expression import Value
from detassign.formulas.ops import where
from detassign.steps.exclusion import in_region
from detassign.steps.matching import Matching
from detassign.steps.reductions import sound
from detassign.steps.scene import Scene
from detassign.steps.scope import truth
from detassign.structures.assignment import BACKGROUND, IGNORED


def finish(positives: Matching, quality: Value = None, ignored: Value = False) -> None:
    """Makes the outputs `matched` and `quality`. A prior without an object is background, unless it is `ignored`."""
    if not isinstance(positives, Matching):
        raise TypeError("finish takes a matching, which `best_object` or `settle` makes of pairs")
    scene, ignored = positives.scene, truth(ignored)
    matched, target = scene.export_priors(matched=labels(positives, left_out(scene) | ignored))[0], None
    if quality is not None:
        (target,) = scene.export_priors(quality=0.0)
        positives.write(Write.of("set", target, where(sound(quality), quality, 0.0)))
    if scene.amendment is not None:
        scene.amendment.amend(positives, matched, target)


def labels(positives: Matching, ignored: Value) -> Value:
    return where(positives.owner >= 0, positives.owner, where(ignored, IGNORED, BACKGROUND))


def left_out(scene: Scene) -> Value:
    """Whether the prior was removed, or is centred in an ignore region for which the rule has no test of its own."""
    return scene.removed | in_region(scene) if scene.has_regions and not scene.regions_handled else scene.removed
