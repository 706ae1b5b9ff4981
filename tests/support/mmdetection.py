"""MMDetection's own configs, and the parts that they describe."""

import sys
from functools import cache
from importlib.resources import files
from unittest import mock


@cache
def mmdet_config(path: str):
    """The `model` of a config that comes with the package."""
    from mmengine import Config

    return Config.fromfile(str(files("mmdet") / ".mim/configs" / path)).model


def mmdet_build(config, registry: str = "TASK_UTILS"):
    # mmcv-lite lacks the compiled extension, which mmdet imports but none of this calls.
    sys.modules.setdefault("mmcv._ext", mock.MagicMock())
    import mmdet.registry
    from mmengine import DefaultScope

    with DefaultScope.overwrite_default_scope("mmdet"):
        return getattr(mmdet.registry, registry).build(config)
