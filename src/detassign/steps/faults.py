"""Wrong labels. The kernels find them as they read the objects; this module words the error and raises it."""

import os
from typing import NamedTuple

import torch
from torch import Tensor

from detassign.backends.plan import IMAGE, OBJECT, Argument, Write
from detassign.formulas.boxes import Box
from detassign.formulas.expression import Expr, Value, cast, variable
from detassign.formulas.ops import clamp, where

_BAD_IMAGE, _NOT_FINITE, _SWAPPED, _BAD_LABEL = range(1, 5)
_FIELDS = 4
_LARGEST = 2**31 - 1
_FIRST_OBJECT, _FIRST_REGION = _LARGEST, _LARGEST // 2

# A row for each image. Each field has the culprit's rank in its upper half, so maxima agree on the first culprit.
RECORD = Argument("faults", torch.int64, 2)


class LabelError(ValueError):
    """An object or an ignore region cannot be right."""


class Fault(NamedTuple):
    kind: Value  # 0 if there is none
    image: Value
    label: Value
    limit: Value

    @property
    def found(self) -> Value:
        return self.kind != 0


def find(box: Box, image: Expr, label: Value = 0, classes: Expr | None = None) -> Fault:
    images = variable("images")
    limit = _LARGEST if classes is None else classes
    kind = where((label < 0) | (label >= limit), _BAD_LABEL, 0)
    kind = where((box.x2 < box.x1) | (box.y2 < box.y1), _SWAPPED, kind)
    kind = where(box.is_finite, kind, _NOT_FINITE)
    bad_image = (image < 0) | (image >= images)
    return Fault(where(bad_image, _BAD_IMAGE, kind), image, label, where(bad_image, images, limit))


def record(fault: Fault, region: bool) -> tuple[Write, ...]:
    rank = cast((_FIRST_REGION if region else _FIRST_OBJECT) - OBJECT, torch.int64) << 32
    return tuple(
        Write.of("max", RECORD[IMAGE, field], rank + clamp(cast(value, torch.int64), -_LARGEST, _LARGEST) + 2**31)
        for field, value in enumerate(fault)
    )


def blank(images: int, device: torch.device) -> Tensor:
    return torch.zeros(images, _FIELDS, dtype=torch.int64, device=device)


def raise_any(rows: Tensor, note: str = "") -> None:
    if not rows.any():
        return
    words = rows.amax(0).tolist()
    rank = words[0] >> 32
    kind, image, label, limit = ((word & 0xFFFFFFFF) - 2**31 for word in words)
    culprit = f"object {_FIRST_OBJECT - rank}" if rank > _FIRST_REGION else f"ignore region {_FIRST_REGION - rank}"
    image, label = (f"{number} or beyond" if abs(number) == _LARGEST else number for number in (image, label))
    causes = {
        _BAD_IMAGE: f"the image index is outside 0..{limit - 1}",
        _NOT_FINITE: "the box has a NaN or infinite coordinate",
        _SWAPPED: "the box has swapped corners; expected x1 <= x2 and y1 <= y2, or rotated sides that are not negative",
        _BAD_LABEL: f"label {label} is outside 0..{limit - 1}",
    }
    raise LabelError(f"image {image}, {culprit}: {causes[kind]}{note}")


class Watch:
    """One device's record, with a copy on the host that can be read without waiting for the device."""

    def __init__(self, device: torch.device) -> None:
        with torch.inference_mode(False):  # These are written by later calls, in any mode.
            self.record = blank(1, device)
            self._copy = torch.zeros(1, _FIELDS, dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda")
        self.process = os.getpid()
        self._seen = self._copy.numpy()[0]

    def refresh(self) -> None:
        self._copy.copy_(self.record, non_blocking=True)

    def raise_if_seen(self) -> None:
        if self._seen[0]:
            self.check()

    def check(self) -> None:
        if self.record.is_cuda:
            torch.cuda.synchronize(self.record.device)
        rows = self.record.to("cpu", copy=True)
        self.record.zero_()
        self._copy.zero_()
        raise_any(rows, f" (in an earlier call on {self.record.device})")


_watches: dict[torch.device, Watch] = {}


def watch(device: torch.device) -> Watch:
    return _watches.get(device) or _watches.setdefault(device, Watch(device))


def check() -> None:
    """Waits for each GPU in use, and raises `LabelError` if an earlier call on it was given a wrong label."""
    for each in list(_watches.values()):
        if each.process == os.getpid():  # A forked worker cannot reach its parent's GPU.
            each.check()
