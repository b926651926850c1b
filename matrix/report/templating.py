"""The files in `templates/`, and Jinja set up for each kind of them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2

from dlmatrix.matrix.results.text import printable

_FOLDER = Path(__file__).with_name("templates")


def read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


def markup(name: str) -> jinja2.Template:
    """A template of HTML or SVG, in which every value stays text."""
    environment = jinja2.Environment(
        autoescape=True, finalize=_text_only, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(read(name))


@cache
def yaml(name: str) -> jinja2.Template:
    """A template of a CI file. Its values go in `[[ ]]`, because GitHub has its own use for braces."""
    environment = jinja2.Environment(
        variable_start_string="[[",
        variable_end_string="]]",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # A JSON string is a YAML string, whatever it holds.
    environment.filters["quoted"] = json.dumps
    environment.filters["as_text"] = _as_text
    environment.filters["as_literal"] = _as_literal
    return environment.from_string(read(name))


def _as_text(value: object) -> str:
    """A YAML value in which GitHub finds no expression."""
    return json.dumps(value).replace("${{", "${{ '${{' }}")


def _as_literal(words: Sequence[str]) -> str:
    """The words as one string of GitHub's expressions, in which a quote is doubled."""
    return "'" + " ".join(words).replace("'", "''") + "'"


def _text_only(value: object) -> object:
    """Cleans a value before it is escaped. A subclass of str is our own finished markup."""
    if type(value) is str:
        return printable(value)
    return value
