"""Cached environments, built by uv from a cell's wheels on whichever machine runs the cell."""

from __future__ import annotations

import hashlib
import json
import re
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.validation import version_range
from dlmatrix.runners.hosts.base import Reply, explain
from dlmatrix.runners.packages.environment_spec import EnvironmentSpec, environment_spec
from dlmatrix.runners.packages.requirements import name_in
from dlmatrix.runners.packages.resolver import Resolver, index_variables
from dlmatrix.runners.packages.uv_errors import require_reachable
from dlmatrix.runners.packages.uv_host import LocalUv, UvHost
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

_PYTHONS = [f"3.{minor}.{patch}" for minor in range(6, 30) for patch in (0, 99)]
_NO_PYTHON = 90
# An environment whose contents follow the index is superseded in time, and goes after two weeks without use.
_FOLLOWING = "following-"
_BUILD = f"""
folder=$1 python=$2
shift 2
[ -e "$folder/complete" ] && [ -e "$folder/bin/python" ] && exec touch "$folder/complete"
for mark in "${{folder%/*}}"/{_FOLLOWING}*/complete; do
    [ -z "$(find "$mark" -mtime +14 2>/dev/null)" ] || {{ rm "$mark" && rm -rf "${{mark%/*}}"; }}
done
rm -rf "$folder"
"$UV" venv --quiet --no-project --python "$python" "$folder" || exit {_NO_PYTHON}
"$UV" pip install --python "$folder" "$@" && touch "$folder/complete"
"""


def built_environment(
    image: Image,
    package_index: str | None,
    cancel: CancelToken,
    pythons: str = "",
    say: Callable[[str], None] = lambda text: None,
) -> Path:
    """As `environment_on`, for this machine."""
    return Path(environment_on(LocalUv(package_index, cancel), image, pythons, say))


def environment_on(host: UvHost, image: Image, pythons: str, say: Callable[[str], None]) -> str:
    """The interpreter of an environment that holds the image's wheels. `pythons` narrows its choice of Python."""
    if pythons and not _usually_has(pythons, image, host):
        image = replace(image, python=",".join(filter(None, [image.python, pythons])))
    spec = environment_spec(image, Resolver(host, image))
    folder = _folder(image, spec, host)
    if _has_cpu_build(image, host):
        reply = _build(image, spec, folder, host, ["--torch-backend=cpu"])
        if not reply.code:
            return f"{folder}/bin/python"
        say(
            f"PyTorch's index of CPU builds could not be used: {explain(reply.output)} "
            "Taking the usual build, which comes with some gigabytes of CUDA."
        )
    reply = _build(image, spec, folder, host)
    if reply.code:
        require_reachable(reply.output, host.name)
        raise NoVerdict(
            f"Could not install {' '.join(image.wheels)}: {explain(reply.output)} "
            "Give --python with an environment of your own, or --image."
        )
    return f"{folder}/bin/python"


def share_a_python(one: str, other: str) -> bool:
    """Whether some Python is in both ranges."""
    both = ",".join(filter(None, [one, other]))
    return any(version in SpecifierSet(both) for version in [*_PYTHONS, *re.findall(r"3\.\d+\.\d+", both)])


def _folder(image: Image, spec: EnvironmentSpec, host: UvHost) -> str:
    sources = host.sources(index_variables(image, host))
    if _has_cpu_build(image, host):
        sources["UV_TORCH_BACKEND"] = "cpu"
    # An index of the image's own is taken for a nightly one. Unless it has been asked, what it gave is good for a day.
    today = spec.resolutions or (time.strftime("%F") if image.index else None)
    text = json.dumps([spec.requirements, spec.python, sources, today], sort_keys=True)
    prefix = _FOLLOWING if today else ""
    return f"{host.cache('environments')}/{prefix}{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def _usually_has(pythons: str, image: Image, host: UvHost) -> bool:
    """Whether the image's usual environment has a Python in this range, or would get one."""
    if image.is_moving or image.software_axes:
        return False
    folder = shlex.quote(_folder(image, EnvironmentSpec(image.wheels, image.python), host))
    settings = host.run(f"[ -e {folder}/complete ] && cat {folder}/pyvenv.cfg", {}).output
    if found := re.search(r"version_info = ([\d.]+)", settings):
        return found[1] in version_range(pythons)
    return _has_at_hand(image.python, host) and _has_at_hand(pythons, host)


def _has_at_hand(pythons: str, host: UvHost) -> bool:
    return bool(host.settings.interpreter) and (host.settings.python or "0") in version_range(pythons)


def _has_cpu_build(image: Image, host: UvHost) -> bool:
    """Whether to take torch from its makers' index for CPUs. The usual index's torch for Linux brings all of CUDA."""
    if not host.is_linux or image.processor != "cpu":
        return False
    if host.sources(index_variables(image, host)) or host.settings.has_own_index or host.settings.is_offline:
        return False
    return "torch" in map(name_in, image.wheels)


def _build(image: Image, spec: EnvironmentSpec, folder: str, host: UvHost, options: Sequence[str] = ()) -> Reply:
    """Builds the environment unless it is there. Raises NoVerdict if there is no Python for it."""
    python = spec.python or ">=3"
    if host.settings.interpreter and _has_at_hand(spec.python, host):
        python = host.settings.interpreter
    # With pip, as in the images that these wheels stand in for: a check may call it.
    wanted = ["pip", *spec.requirements, *options, *(f"--only-binary={name}" for name in spec.only_binary)]
    script = f"set -- {shlex.join([folder, python, *wanted])}{_BUILD}"
    reply = host.run(script, index_variables(image, host), lock=f"{folder}.lock")
    if reply.code == _NO_PYTHON:
        raise NoVerdict(
            f"The wheels of {image} need Python {spec.python or 3}, which uv could neither find nor download on "
            f"{host.name}: {explain(reply.output)} Put such a Python on PATH there, or give --python or --image."
        )
    return reply
