"""MMDetection 3.3: assigners and a hook to name in a config, and `patch` for a built model.

Importing this module, as `custom_imports` does, registers them.
"""

from detassign.integrations.hosts import check_version, import_host

check_version(import_host("mmdet", extra="mmdetection"), least="3.3", below="3.4")

from detassign.integrations.mmdetection.assigners import DetassignAssigner  # noqa: E402
from detassign.integrations.mmdetection.patching import DetassignHook, patch  # noqa: E402
from detassign.integrations.patches import lost_objects, set_epoch, unpatch  # noqa: E402

__all__ = ["DetassignAssigner", "DetassignHook", "lost_objects", "patch", "set_epoch", "unpatch"]
