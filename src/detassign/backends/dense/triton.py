# mypy: disable-error-code="no-untyped-def"
"""On a GPU: one kernel, which reads any float type and layout in place."""

from functools import lru_cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from detassign.backends.dense import Term
from detassign.backends.triton.program import launching
from detassign.backends.triton.source import INTERPRETED, device_function
from detassign.formulas.expression import node

_TILE, _MOST_CLASSES = 1 << (16 if INTERPRETED else 10), 16


def takes(outputs: Tensor) -> bool:
    return True


def sums(term: Term, outputs: Tensor, given: Tensor, into: Tensor) -> None:
    launch(term, outputs, given, into, None)


def gradient(term: Term, outputs: Tensor, given: Tensor, scale: Tensor, into: Tensor) -> None:
    launch(term, outputs, given, scale, into)


def launch(term: Term, outputs: Tensor, given: Tensor, per_prior: Tensor, slopes: Tensor | None) -> None:
    programs, arguments = call_of(term, outputs, given, per_prior, slopes)
    with launching(outputs.device):
        kernel[(programs,)](*arguments, enable_fp_fusion=True)  # Unless it is stated, Triton warns.


def call_of(
    term: Term, outputs: Tensor, given: Tensor, per_prior: Tensor, slopes: Tensor | None
) -> tuple[int, list[Any]]:
    """The kernel's number of programs, and its arguments."""
    images, priors, classes = outputs.shape
    width = min(triton.next_power_of_2(classes), _MOST_CLASSES)
    height = _TILE // width
    tensors = outputs, given, per_prior, outputs if slopes is None else slopes
    arguments = [part for tensor in tensors for part in (tensor, tensor.stride())]
    return images * triton.cdiv(priors, height), [
        _formula(term),
        *arguments,
        priors,
        classes,
        slopes is None,
        height,
        width,
    ]


@lru_cache(maxsize=256)
def _formula(term: Term) -> Any:
    inputs = [node("variable", torch.float32, detail=name) for name in ("output", "given")]
    return device_function(term.traced(*inputs), inputs)


@triton.jit(do_not_specialize=["priors"])
def kernel(
    formula: tl.constexpr,
    outputs,
    output_strides,
    given,
    given_strides,
    per_prior,
    prior_strides,
    slopes,
    slope_strides,
    priors,
    classes,
    SUMMING: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """Each program has `HEIGHT` priors of one image, and goes through their classes `WIDTH` at a time."""
    blocks = tl.cdiv(priors, HEIGHT)
    image = (tl.program_id(0) // blocks).to(tl.int64)
    prior = (tl.program_id(0) % blocks).to(tl.int64) * HEIGHT + tl.arange(0, HEIGHT)[:, None]
    shared = tl.load(given + image * given_strides[0] + prior * given_strides[1], mask=prior < priors, other=0)
    own = per_prior + image * prior_strides[0] + prior * prior_strides[1]
    total = tl.zeros([HEIGHT, WIDTH], tl.float32)
    if not SUMMING:
        scale = tl.load(own, mask=prior < priors, other=0)
    first = tl.full([], 0, tl.int64)
    while first < classes:
        channel = first + tl.arange(0, WIDTH)[None, :]
        live = (prior < priors) & (channel < classes)
        place = image * output_strides[0] + prior * output_strides[1] + channel * output_strides[2]
        value = formula(tl.load(outputs + place, mask=live, other=0).to(tl.float32), shared)
        if SUMMING:
            total += tl.where(live, value, 0.0)
        else:
            place = image * slope_strides[0] + prior * slope_strides[1] + channel * slope_strides[2]
            tl.store(slopes + place, tl.where(scale == 0, 0.0, value * scale), mask=live)
        first += WIDTH
    if SUMMING:
        tl.store(own, tl.sum(total, 1, keep_dims=True), mask=prior < priors)
