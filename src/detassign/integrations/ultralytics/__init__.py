"""Ultralytics' own training, with detassign's rules and loss: `patch(YOLO("yolo11n.pt")).train(...)`."""

from detassign.integrations.ultralytics.versions import check_host

check_host()  # First, since what follows imports names that other versions lack.

from detassign.integrations.ultralytics.patching import lost_objects, patch, set_epoch, unpatch  # noqa: E402

__all__ = ["lost_objects", "patch", "set_epoch", "unpatch"]
