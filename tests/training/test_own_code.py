"""Which edits to a user's file make their rule another."""

import importlib
import linecache
import sys

import pytest

import detassign as da
from detassign.training.own_code import fingerprint

SOURCE = """
import functools
from dataclasses import dataclass, field
import scipy, torch
import detassign as da

WEIGHTS, NAMES = torch.tensor([101.0]), {"small": {"person", "car"}}
TABLE = {"first": lambda: 102}
UNUSED = 201

@functools.cache
def helper():
    return 103

class Scorer(torch.nn.Module):
    def forward(self):
        return 104

def scaled(by):
    return 105

def make(radius):
    @dataclass(frozen=True)
    class Own(da.Rule):
        parts: tuple = ()
        unset: int = field(init=False, repr=False, compare=False)

        def recipe(self, scene):
            return radius, WEIGHTS, NAMES, TABLE, helper(), scipy.optimize
    return Own

made = da.EnsurePositives(make(106)((Scorer(), functools.partial(print, scaled))))
"""


@pytest.fixture
def of_source(tmp_path, monkeypatch):
    def load(source):
        (tmp_path / "edited.py").write_text(source)
        linecache.clearcache()
        try:
            return fingerprint(importlib.import_module("edited").made)
        finally:
            del sys.modules["edited"]

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return load


@pytest.mark.parametrize("edited", ["101", "102", "103", "104", "105", "106", "person"])
def test_all_that_a_rule_reaches_counts(of_source, edited):
    assert of_source(SOURCE.replace(edited, f"{edited}0")) != of_source(SOURCE)


def test_nothing_else_does(of_source):
    assert of_source(SOURCE.replace("201", "202").replace('"person", "car"', '"car", "person"')) == of_source(SOURCE)
    assert {fingerprint(da.get(name)) for name in da.list_methods()} == {None}
