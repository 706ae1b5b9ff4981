"""Backends run plans. Each is a module with `build(plan) -> Program`, imported when it is first needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import torch

from detassign.backends.plan import Plan, Program

NAMES = ("reference", "numba", "triton")
_forced: ContextVar[str | None] = ContextVar("backend", default=None)


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Forces `"reference"`, `"numba"` or `"triton"` in this thread. Otherwise the tensors' device decides."""
    if name not in NAMES:
        raise ValueError(f"unknown backend {name!r}; expected one of {', '.join(NAMES)}")
    token = _forced.set(name)
    try:
        yield
    finally:
        _forced.reset(token)


def backend_for(device: torch.device | str) -> str:
    """The name of the backend that a call with tensors on `device` would use."""
    kind = torch.device(device).type
    forced = _forced.get()
    if forced == "numba" and kind != "cpu":
        raise ValueError(f"the numba backend needs tensors on the CPU, not on {device}")
    if forced is not None:
        return forced
    if kind == "cpu":
        return "numba"
    return "triton" if kind == "cuda" and _has_triton() else "reference"


@cache
def _has_triton() -> bool:
    # PyTorch's builds for Windows have CUDA without Triton.
    return find_spec("triton") is not None


def build(name: str, plan: Plan) -> Program:
    program: Program = import_module(f"{__name__}.{name}").build(plan)
    return program
