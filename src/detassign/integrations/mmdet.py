"""The MMDetection adapter, under the name of the host's module."""

from detassign.integrations.mmdetection import DetassignAssigner, DetassignHook, lost_objects, patch, set_epoch, unpatch

__all__ = ["DetassignAssigner", "DetassignHook", "lost_objects", "patch", "set_epoch", "unpatch"]
