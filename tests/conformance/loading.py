"""Recorded results of published implementations, and the registry that turns a case's `meta` into a rule.

To add a method, put its cases under `cases/` and one file in `methods/` whose function is marked `@method(...)`.
"""

import importlib
import json
import os
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import detassign as da
from tests.conformance import methods
from tests.support.running import assert_same_matches
from tests.support.scenes import Layout, Scene

FOLDER = Path(os.environ.get("DETASSIGN_CASES") or Path(__file__).parent / "cases")


@dataclass(frozen=True)
class Case:
    path: Path

    def __str__(self) -> str:
        return self.path.relative_to(FOLDER).with_suffix("").as_posix()

    @cached_property
    def meta(self) -> dict:
        with np.load(self.path) as stored:
            return json.loads(str(stored["meta"]))

    @cached_property
    def arrays(self) -> dict[str, Tensor]:
        with np.load(self.path) as stored:
            tensors = {key: torch.from_numpy(stored[key]) for key in stored.files if key != "meta"}
        return {key: value.float() if value.dtype == torch.float16 else value for key, value in tensors.items()}

    @property
    def params(self) -> dict:
        return self.meta["params"]

    def options(self, **names: str) -> dict:
        """Keyword arguments from the parameters that the case has, given as `ours="the case's"`."""
        return {ours: self.params[theirs] for ours, theirs in names.items() if theirs in self.params}

    def same(self, *names: str) -> dict:
        """`options` for the parameters that have the same name here."""
        return self.options(**{name: name for name in names})

    @cached_property
    def layout(self) -> Layout | None:
        """None where the priors are proposals or queries."""
        meta = self.meta
        if not meta.get("strides"):
            return None
        return Layout(tuple(meta["image_size"]), meta["strides"], meta.get("shapes"), meta["offset"])

    @property
    def method(self) -> "Method":
        for module in pkgutil.iter_modules(methods.__path__):
            importlib.import_module(f"{methods.__name__}.{module.name}")
        name = self.meta["method"]
        assert name in _METHODS, f"no file in tests/conformance/methods registers {name!r}"
        return _METHODS[name]

    def rule(self):
        return self.method.rule(self)

    def scene(self) -> Scene:
        return self.method.scene(self)


def stored_scene(case: Case) -> Scene:
    arrays = case.arrays
    return Scene(
        grid=case.layout.grid if case.layout else None,
        layout=case.layout,
        prior_boxes=None if case.layout else arrays.get("priors"),
        boxes=arrays["gt_boxes"],
        labels=arrays["gt_labels"],
        image=arrays["gt_image"],
        batch_size=case.meta["batch_size"],
        ignore_boxes=arrays.get("ignore_boxes"),
        ignore_image=arrays.get("ignore_image"),
        image_sizes=arrays.get("image_sizes"),
        logits=arrays.get("pred_logits"),
        predicted_boxes=arrays.get("pred_boxes"),
        objectness=arrays.get("pred_objectness"),
        background_column=case.params.get("background_column"),
    )


def check_assignment(case: Case, assignment: da.Assignment) -> None:
    expected = case.arrays
    assert {"matched", "pairs"} & expected.keys(), "the case holds no assignment"
    if "matched" in expected:
        assert_same_matches(assignment.matched.cpu(), expected["matched"])
    if "quality" in expected:
        torch.testing.assert_close(assignment.quality.cpu(), expected["quality"], rtol=1e-4, atol=1e-6)
    if "pairs" in expected:
        assert assignment.pairs().tolist() == expected["pairs"].tolist()


def check_values(case: Case, atol: float = 1e-6, **values: Tensor) -> None:
    for key, value in values.items():
        expected = case.arrays[key]
        torch.testing.assert_close(
            value.detach().cpu(),
            expected,
            rtol=1e-4,
            atol=atol,
            check_dtype=False,
            msg=lambda text, key=key: f"{key}: {text}",
        )


@dataclass(frozen=True)
class Method:
    rule: Callable[[Case], Callable]
    scene: Callable[[Case], Scene]
    check: Callable[[Case, da.Assignment], None]
    needs_grid: bool


_METHODS: dict[str, Method] = {}


def method(*names: str, scene=stored_scene, check=check_assignment, needs_grid=False):
    """Register a function from a case to its rule. `scene` and `check` serve cases that have further keys."""

    def register(rule):
        for name in names:
            assert name not in _METHODS, f"{name!r} is registered twice"
            _METHODS[name] = Method(rule, scene, check, needs_grid)
        return rule

    return register


def find_cases() -> list[Case]:
    paths = sorted(FOLDER.rglob("*.npz"))
    if not paths:
        raise FileNotFoundError(f"no cases (*.npz) under {FOLDER}")
    return [Case(path) for path in paths]
