"""The published methods, by name."""

import copy
import dataclasses
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import torch

from detassign.rules.base import Rule, innermost
from detassign.rules.presets import further, one_stage, two_stage, yolo
from detassign.rules.presets.preset import Preset
from detassign.structures.grid import Grid


def _named(rule: Rule, name: str | None) -> Rule:
    object.__setattr__(innermost(rule), "_preset", name)
    return rule


PRESETS = {
    name: preset._replace(rule=_named(copy.deepcopy(preset.rule), name))
    for name, preset in (two_stage.PRESETS | one_stage.PRESETS | yolo.PRESETS | further.PRESETS).items()
}


def list_methods() -> list[str]:
    """The names that `get` and `default_grid` take."""
    return list(PRESETS)


def find_preset(name: str) -> Preset:
    if name not in PRESETS:
        close = get_close_matches(str(name).lower(), PRESETS, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"unknown method {name!r}.{hint} The methods are: {', '.join(PRESETS)}")
    return PRESETS[name]


def get(name: str, **overrides: Any) -> Rule:
    """The rule of a published method, with any of its parameters overridden.

    >>> get("yolov8", topk=13).topk
    13
    """
    rule = find_preset(name).rule
    if not overrides and not isinstance(rule, torch.nn.Module):  # A module has state, so each caller gets a new one.
        return rule
    for parameter in overrides.keys() - _parameters(rule):
        raise TypeError(f"{name} has no parameter {parameter!r}; it has {', '.join(_parameters(rule))}")
    return _overridden(rule, overrides)


def _parameters(rule: Any) -> list[str]:
    """A rule that wraps another, as its `rule`, has the parameters of both."""
    own = [field.name for field in dataclasses.fields(rule)]
    return own + _parameters(rule.rule) if "rule" in own else own


def _overridden(rule: Any, overrides: dict[str, Any]) -> Rule:
    own = {field.name: overrides[field.name] for field in dataclasses.fields(rule) if field.name in overrides}
    inner = {name: value for name, value in overrides.items() if name not in own}
    if inner:
        own["rule"] = _overridden(own.get("rule", rule.rule), inner)
    changed: Rule = dataclasses.replace(rule, **own)
    return changed if innermost(changed) is not changed else _named(changed, rule._preset)


def default_grid(name: str, size: Sequence[int]) -> Grid:
    """The priors that a method was published with, for a padded image of this (height, width).

    >>> len(default_grid("retinanet", (800, 1344)))
    201600
    """
    grid = find_preset(name).grid
    if grid is None:
        raise ValueError(f"{name} assigns proposals or queries, and has no grid: use Priors or Priors.queries")
    return grid(size)
