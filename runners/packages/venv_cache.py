"""A cell's own environment, on whichever machine runs the cell. `harness/cell_environment.py` is the other end."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from dlmatrix.container_tests.harness.install_request import NOTE, REQUEST_VARIABLE, CellWheels, as_json
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.validation import version_range
from dlmatrix.runners.config.settings import PackageSettings
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.packages.environment_spec import environment_spec
from dlmatrix.runners.packages.requirements import name_in
from dlmatrix.runners.packages.resolver import Resolver, index_variables
from dlmatrix.runners.packages.uv_errors import (
    account_in,
    answer_in,
    build_error_in,
    failed_build,
    found_no_solution,
    require_reachable,
)
from dlmatrix.runners.packages.uv_host import LocalUv, UvHost
from dlmatrix.runners.packages.uv_settings import UvSettings
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

_PYTHONS = [f"3.{minor}.{patch}" for minor in range(6, 30) for patch in (0, 99)]
_NO_PYTHON = 90
# From /, or a project's modules could hide Python's own.
_BUILD = f"""
cd / && python=$1 || exit
[ -n "$python" ] ||
    python=$("$UV" run --quiet --no-project --python "$2" python -Ic 'import sys; print(sys.executable)') ||
    exit {_NO_PYTHON}
PYTHONPATH=$3 exec "$python" -m container_tests.harness.cell_environment
"""


class CellEnvironment(NamedTuple):
    """A cell's wheels, installed in a host's cache."""

    host: UvHost
    entry: str  # the folder in the cache
    lock: str
    wheels: Sequence[str]  # as they were asked for today
    variables: Mapping[str, str]  # that lead uv to the same builds
    warnings: Sequence[str]

    @property
    def python(self) -> str:
        return f"{self.entry}/packages/bin/python"

    @property
    def overlay_python(self) -> str:
        """The interpreter that jobs use, which sees the packages and does not own them."""
        return f"{self.entry}/overlay/bin/python"


def built_environment(image: Image, package_index: str | None, cancel: CancelToken) -> Path:
    """The interpreter of the image's environment on this machine."""
    settings = UvSettings(PackageSettings(package_index=package_index), Path.cwd())
    return Path(environment_on(LocalUv(package_index, cancel), image, "", settings, "", print).python)


def environment_on(
    host: UvHost,
    image: Image,
    pythons: str,
    settings: UvSettings,
    workspace: str,
    say: Callable[[str], None],
    *,
    uses_its_driver: bool = False,
) -> CellEnvironment:
    """The environment that holds the image's wheels. `pythons` narrows its choice of Python.

    It stays in the cache for as long as the `workspace` exists. If it `uses_its_driver`, nothing is downloaded to a
    host whose driver is too old.
    """
    image = replace(image, python=",".join(filter(None, [image.python, pythons])))
    spec, variables = environment_spec(image, Resolver(host, image)), index_variables(image, host)
    # The usual index's torch for Linux brings all of CUDA.
    prefers_cpu_torch = host.is_linux and image.processor == "cpu" and "torch" in map(name_in, image.wheels)
    follows_index = bool(spec.resolutions or image.index)
    wheels = CellWheels(spec.requirements, list(spec.only_binary), prefers_cpu_torch, follows_index, uses_its_driver)
    setup = settings.setup(host.program, host.cache, workspace, host.mirror, variables, isinstance(host, LocalUv))
    at_hand = host.settings.interpreter if (host.settings.python or "0") in version_range(spec.python) else None
    script = f"set -- {shlex.join([at_hand or '', spec.python or '>=3', host.library])}{_BUILD}"
    reply = host.run(script, {REQUEST_VARIABLE: as_json(setup, wheels)})
    if reply.code == _NO_PYTHON:
        raise NoVerdict(
            f"The wheels of {image} need Python {spec.python or 3}, which uv could neither find nor download on "
            f"{host.name}: {explain(reply.output)} Put such a Python on PATH there, or give --python or --image."
        )
    for note in re.findall(f"^{NOTE}(.+)", reply.output, re.MULTILINE):
        say(note)
    answer = answer_in(reply.output) or {"said": reply.output}
    if answer.get("problem") == "driver":
        raise NoVerdict(f"{image} was not installed on {host.name}. {answer['said']}")
    if "said" in answer:
        raise _problem(image, answer["said"], host, settings)
    if answer["torch_backend"]:
        variables["UV_TORCH_BACKEND"] = answer["torch_backend"]
    return CellEnvironment(host, answer["entry"], answer["lock"], spec.requirements, variables, answer["warnings"])


def share_a_python(one: str, other: str) -> bool:
    """Whether some Python is in both ranges."""
    both = ",".join(filter(None, [one, other]))
    return any(version in SpecifierSet(both) for version in [*_PYTHONS, *re.findall(r"3\.\d+\.\d+", both)])


def _problem(image: Image, said: str, host: UvHost, settings: UvSettings) -> NoVerdict:
    require_reachable(said, host.name)
    remedy = "Give --python with an environment of your own, or --image."
    if failed_build(said):
        # In uv's own words, by which a search knows this from any other error.
        said_first = " ".join(said[said.rfind("\nerror: ") + 1 :].splitlines()[:2]).replace("  ", "")
        return NoVerdict(f"Could not install {' '.join(image.wheels)}: {said_first}: {build_error_in(said)}. {remedy}")
    if not found_no_solution(said):
        return NoVerdict(f"Could not install {' '.join(image.wheels)}: {explain(said)} {remedy}")
    if constraints := settings.lists["--constraints"]:
        remedy = f"Your constraints in {' and '.join(constraints)} hold for the cell's wheels too."
    return NoVerdict(f"Could not install {' '.join(image.wheels)}: {account_in(said)} {remedy}")
