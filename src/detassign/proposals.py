"""Region proposals: making them with Selective Search, and handing them to a rule."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from detassign.structures.checks import FLOATS, INTEGERS, check_tensor
from detassign.structures.objects import Objects
from detassign.structures.priors import Priors


def selective_search(image: ArrayLike, *, quality: bool = False) -> Tensor:
    """`[P, 4]` float32 on the CPU: x1, y1, x2, y2 of each region of an `[H, W, 3]` uint8 RGB image.

    Uijlings et al., 2013, as OpenCV has it. `quality` tries more colour spaces and measures, for more proposals in more
    time. The ranking is random by design, and takes no seed: two calls give the same boxes in different orders.

    Raises:
        ImportError: Without the extra `detassign[selective-search]`.
    """
    pixels = np.asarray(image.cpu() if isinstance(image, Tensor) else image)
    if pixels.ndim != 3 or pixels.shape[2] != 3 or pixels.size == 0 or pixels.dtype != np.uint8:
        raise ValueError(f"image has shape {list(pixels.shape)} and dtype {pixels.dtype}; expected [H, W, 3] uint8 RGB")
    search = _opencv_search()
    search.setBaseImage(np.ascontiguousarray(pixels[..., ::-1]))  # OpenCV takes BGR.
    if quality:
        search.switchToSelectiveSearchQuality()
    else:
        search.switchToSelectiveSearchFast()
    corner, size = torch.from_numpy(np.asarray(search.process(), dtype=np.float32).reshape(-1, 2, 2)).unbind(1)
    return torch.cat([corner, corner + size], 1)


def _opencv_search() -> Any:
    try:
        return importlib.import_module("cv2").ximgproc.segmentation.createSelectiveSearchSegmentation()
    except ImportError as error:
        raise ImportError("Selective Search needs OpenCV: pip install 'detassign[selective-search]'") from error
    except AttributeError:
        # All OpenCV wheels install as cv2, and the last one wins.
        raise ImportError(
            "Selective Search needs OpenCV's contrib build: "
            "pip install --force-reinstall --no-deps opencv-contrib-python-headless"
        ) from None


def proposal_priors(
    proposals: Sequence[Tensor] | Tensor, objects: Objects | None = None, *, image_size: Sequence[int] | None = None
) -> Priors:
    """Each image's `[P, 4]` proposals, then the boxes of its `objects`, padded to one length with invalid priors.

    R-CNN heads add the objects so that each has a positive from the first step. Counting them waits for a GPU.
    `image_size` is that of `Priors`.

    >>> objects = Objects(torch.tensor([[0.0, 0, 9, 9]]), torch.tensor([0]), torch.tensor([0]), batch_size=2)
    >>> proposal_priors([torch.rand(2, 4), torch.rand(1, 4)], objects).valid.tolist()
    [[True, True, True], [True, False, False]]
    """
    if objects is not None and not isinstance(objects, Objects):
        raise TypeError(f"objects must be Objects, not {type(objects).__name__}")
    if isinstance(proposals, Tensor):
        check_tensor("proposals", proposals, ("B", "P", 4), FLOATS + INTEGERS)
    if len(proposals) == 0 or (objects is not None and len(proposals) != objects.batch_size):
        expected = "at least one" if objects is None else f"{objects.batch_size}, as objects"
        raise ValueError(f"proposals has {len(proposals)} images; expected {expected}")
    beside, rows = proposals[0] if objects is None else objects.boxes, []
    for number, own in enumerate(proposals):
        check_tensor(f"proposals[{number}]", own, ("P", 4), FLOATS + INTEGERS, beside)
        rows.append(own.detach().float())
    if objects is not None:
        rows = [torch.cat(parts) for parts in zip(rows, _boxes_by_image(objects), strict=True)]
    valid = pad_sequence([own.new_ones(len(own), dtype=torch.bool) for own in rows], batch_first=True)
    return Priors(pad_sequence(rows, batch_first=True), valid=valid, image_size=image_size)


def _boxes_by_image(objects: Objects) -> list[Tensor]:
    """Padding and boxes of no area are left out. So are wrong labels, which the rule will report."""
    boxes, image = objects.boxes.detach().float(), objects.image.long()
    usable = (boxes[:, 2:] > boxes[:, :2]).all(1) & (image >= 0) & (image < objects.batch_size)
    if objects.valid is not None:
        usable &= objects.valid
    image, order = torch.where(usable, image, objects.batch_size).sort(stable=True)
    counts = image.bincount(minlength=objects.batch_size + 1).tolist()
    return list(torch.split(boxes[order], counts)[:-1])
