"""torchvision's RetinaNet, FCOS, SSD, SSDlite and R-CNNs, trained without an IoU matrix."""

from torch import nn

from detassign.integrations.hosts import check_version, import_host
from detassign.integrations.models import UnsupportedError, as_rule, unwrapped
from detassign.integrations.patches import lost_objects, set_epoch, unpatch
from detassign.rules.base import Rule

check_version(import_host("torchvision", extra="torchvision"), least="0.26", below="1")

from torchvision.models.detection import FCOS, RetinaNet  # noqa: E402
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN  # noqa: E402
from torchvision.models.detection.ssd import SSD  # noqa: E402

from detassign.integrations.torchvision.one_stage import FCOSPatch, RetinaNetPatch, SSDPatch  # noqa: E402
from detassign.integrations.torchvision.rcnn import RCNNPatch  # noqa: E402

__all__ = ["lost_objects", "patch", "set_epoch", "unpatch"]

_ONE_STAGE = {RetinaNet: RetinaNetPatch, FCOS: FCOSPatch, SSD: SSDPatch}


def patch[Model: nn.Module](
    model: Model, assigner: Rule | str | None = None, *, roi_assigner: Rule | str | None = None
) -> Model:
    """Changes the model in place, and returns it. Its thresholds, coder and loss type are read now.

    Args:
        assigner: A rule or its name; for an R-CNN, that of the first stage. By default the model's own.
        roi_assigner: The same for an R-CNN's second stage.

    Raises:
        UnsupportedError: If the model, or the model with this rule, cannot be served. It is then left as it was.
    """
    rule, roi_rule = (None if given is None else as_rule(given) for given in (assigner, roi_assigner))
    detector = unwrapped(model)
    if isinstance(detector, GeneralizedRCNN):
        RCNNPatch.apply(detector, rule, roi_rule)
        return model
    for kind, one_stage in _ONE_STAGE.items():
        if isinstance(detector, kind):
            if roi_rule is not None:
                raise UnsupportedError(f"{kind.__name__} has no second stage for roi_assigner")
            one_stage.apply(detector, rule)
            return model
    raise UnsupportedError(f"{type(detector).__name__} is not torchvision's RetinaNet, FCOS, SSD or one of its R-CNNs")
