"""The README and every page under docs/: their examples run, their links lead somewhere, their defaults are true."""

import ast
import re
import sys
from functools import partial
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote, urlsplit

import pytest
import torch

import detassign as da

ROOT = Path(__file__).parents[2]
METHODS = ROOT / "docs" / "methods"
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^(?P<indent> *)```(?P<language>\w*)[^\n]*\n(?P<code>.*?)^ *```", re.MULTILINE | re.DOTALL)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def examples(page):
    """Compiled so that a traceback gives the line of the page."""
    text = page.read_text(encoding="utf-8")
    for block in FENCE.finditer(text):
        if block["language"] == "python":
            code = re.sub(f"(?m)^{block['indent']}", "", block["code"])
            yield compile("\n" * text.count("\n", 0, block.start("code")) + code, str(page), "exec")


def anchors(page):
    """As GitHub derives them from headings."""
    headings = re.findall(r"(?m)^#+ +(.+)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = ModuleType("docs_example")  # Dataclasses and the compiler look a class's module up by name.
    monkeypatch.setitem(sys.modules, module.__name__, module)
    # Neither generates code. Graphs are still traced, so a break still fails.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    with da.backend("reference"), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for example in examples(page):
            exec(example, vars(module))


@every_page
def test_relative_links_and_images_exist(page):
    for link in re.findall(r"""(?:\]\(|\b(?:src|href)=["'])([^\s)"']+)""", re.sub(r"`[^`\n]*`", "", prose(page))):
        parts = urlsplit(link)
        if parts.scheme or parts.netloc:
            continue
        target = page.parent / unquote(parts.path) if parts.path else page
        assert target.exists(), link
        if parts.fragment and target.suffix == ".md":
            assert parts.fragment in anchors(target), link


def test_the_methods_table_names_each_preset_once():
    first_cells = re.findall(r"(?m)^\|([^|]*)", prose(METHODS / "README.md"))
    named = re.findall(r"`(\w+)`", " ".join(first_cells))
    assert sorted(named) == sorted(da.list_methods())


@pytest.mark.parametrize("page", sorted(METHODS.glob("*.md")), ids=lambda page: page.name)
def test_parameter_tables_give_the_defaults(page):
    """In such a table the first heading is "parameter", the last is the meaning, and the others are presets."""
    tables = re.findall(r"(?m)^\| parameter \|.*\n(?:\|.*\n)+", prose(page))
    for table in tables:
        header, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-2]] for line in table.splitlines())
        for parameter, *values in rows:
            for name, value in zip(header[1:], values, strict=True):
                rule = da.get(name)
                owner = rule if hasattr(rule, parameter) else rule.rule
                assert getattr(owner, parameter) == ast.literal_eval(value), (name, parameter)
