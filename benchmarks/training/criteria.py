"""The rows of the loss benchmark: one for every preset. Only a comparison with a host needs an entry here."""

import detassign as da
from benchmarks.hosts import mmdet, torchvision, ultralytics, yolox
from benchmarks.training.criterion import Criterion


def _least(*ratios: float | None) -> dict[tuple[str, str], float]:
    columns = [(device, workload) for device in ("cpu", "cuda") for workload in ("coco", "drone")]
    return {column: ratio for column, ratio in zip(columns, ratios, strict=True) if ratio}


_LOSS, _ADAPTER = _least(4, 10, 8, 15), _least(3, None, 3, 10)

_BESIDE_HOSTS = (
    Criterion("yolov8", ultralytics.YOLO11n, _least(5, 40, 4, 15), _least(4, 30, 3, 10)),
    Criterion("yolox", yolox.YOLOXTiny, _LOSS, _ADAPTER),
    Criterion("retinanet_torchvision", torchvision.RetinaNet, _LOSS, _ADAPTER),
    Criterion("fcos_torchvision", torchvision.FCOS, _LOSS, _ADAPTER),
    Criterion("atss", mmdet.ATSS, _LOSS),
    Criterion("retinanet", mmdet.RetinaNet, _LOSS),
    Criterion("fcos", mmdet.FCOS, _LOSS),
)

HOSTED = {criterion.name: criterion for criterion in _BESIDE_HOSTS}
ADAPTED = {name: criterion for name, criterion in HOSTED.items() if criterion.host.adapter}
_UNHOSTED = {name: Criterion(name) for name in da.list_methods() if name not in HOSTED}

CRITERIA = HOSTED | _UNHOSTED
CRITERION_GROUPS = {"hosted": list(HOSTED), "unhosted": list(_UNHOSTED)}
