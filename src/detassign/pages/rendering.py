"""Fills a template, so that a user's text stays text."""

from collections.abc import Callable
from typing import Any

import jinja2
from markupsafe import Markup

import detassign
from detassign.pages.plots import COLORS
from detassign.text import printable, shortened

_LONGEST_TEXT = 400


def render(template: str, title: str, filters: dict[str, Callable[..., str]], **values: Any) -> bytes:
    """`template` is a path within the package."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("detassign", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters, number="{:,.0f}".format, short=lambda text: shortened(text, _LONGEST_TEXT))
    page = environment.get_template(template)
    return page.render(title=title, version=detassign.__version__, colors=COLORS, **values).encode()
