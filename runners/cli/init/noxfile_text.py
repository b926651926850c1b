"""The noxfile that `init` writes for a project's own tests."""

from __future__ import annotations

import json
import textwrap

from dlmatrix.matrix.model.image import Image
from dlmatrix.runners.cli.init.survey import Covered, Survey

_SECONDS_FOR_A_SUITE = 3600
_LONGEST_LINE = 120
_NOXFILE = '''\
"""Our tests, on {versions}.

Run them all:     dlmatrix run '*'
See the verdict:  dlmatrix report '*' --strict
"""

from dlmatrix import {names}

# Bare `pytest`, at the project's root.
{checks}

register(
{matrix},
{options},
)
'''


def noxfile_text(found: Survey, options: dict[str, object]) -> str:
    is_one = len(found.covered) == 1
    checks = {"tests" if is_one else f"on_{one.versions.framework.name}": _check(one) for one in found.covered}
    own_images = [_image(one.versions.own_image) for one in found.covered if one.versions.own_image]
    matrix = f"Matrix(CATALOG.images, [{', '.join(checks)}])"
    if own_images:
        matrix = f"({matrix} + Matrix([{', '.join(own_images)}]))"
    return _NOXFILE.format(
        versions=" and ".join(one.versions.title for one in found.covered),
        names=", ".join(["CATALOG", "Check", *["Image"] * bool(own_images), "Matrix", "register"]),
        checks="\n".join(f"{name} = {check}" for name, check in checks.items()),
        matrix=textwrap.indent(_cells(found, matrix), "    "),
        options=textwrap.indent(options_text({**options, **found.options}), "    "),
    )


def snippet(noxfile: str) -> str:
    """The noxfile's code, for another noxfile that has to load where dlmatrix is not installed."""
    code = noxfile.split('"""\n', 1)[1].strip()
    return f'import importlib.util\n\nif importlib.util.find_spec("dlmatrix"):\n{textwrap.indent(code, "    ")}'


def _check(covered: Covered) -> str:
    fields = {
        "framework": covered.versions.framework.name,
        "timeout": _SECONDS_FOR_A_SUITE,
        "companions": covered.companions,
        "env": covered.env,
    }
    arguments = ", ".join(f"{name}={_literal(value)}" for name, value in fields.items() if value)
    return f'Check("tests", ".", pytest=True, {arguments})'


def _image(image: Image) -> str:
    named = ", ".join(map(_literal, [image.framework, image.version, image.processor]))
    return f"Image({named}, wheels={_literal(list(image.wheels))}, python={_literal(image.python)})"


def _cells(found: Survey, matrix: str) -> str:
    by_python: dict[str, list[str]] = {}
    for covered in found.covered:
        for cell, python in covered.versions.cells.items():
            by_python.setdefault(python, []).append(cell)
    parts = []
    for python, cells in sorted(by_python.items()):
        listed = "".join(f"    {_literal(cell)},\n" for cell in cells)
        across = f".across(python={_literal([python])})" if python else ""
        parts.append(f"{matrix}.only(\n{listed}){across}")
    lines = ["\n+ ".join(parts)]
    if found.has_requirements:
        lines.append("# The oldest version again, with your other dependencies at their floors.")
        for cell, python in (covered.versions.oldest for covered in found.covered):
            axes = f"python={_literal([python])}, " if python else ""
            lines.append(f'+ {matrix}.only({_literal(cell)}).across({axes}resolution=["lowest"])')
    if latest := [covered.versions.latest for covered in found.covered if covered.versions.latest]:
        lines.append("# The newest release on the index, whichever that is on the day.")
        lines.append(f"+ {matrix}.only({', '.join(map(_literal, latest))})")
    return "\n".join(lines)


def options_text(options: dict[str, object]) -> str:
    line = f"options={_literal(options)}"
    if len(line) < _LONGEST_LINE - 5:
        return line
    return f"options={json.dumps(options, ensure_ascii=False, indent=4)}"


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
