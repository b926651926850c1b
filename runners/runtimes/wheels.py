"""Opening a cell's own wheels as its runtime, on any host."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

from dlmatrix.container_tests.harness.distributions import in_wheel
from dlmatrix.matrix.model.axis import PYTHON, value_on
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.validation import bad_range
from dlmatrix.runners.config.parsers import split_extras
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.config.settings import PackageSettings
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.packages.environment_spec import environment_spec
from dlmatrix.runners.packages.resolver import Platform, Resolver
from dlmatrix.runners.packages.uv_host import LocalUv, RemoteUv, UvHost
from dlmatrix.runners.packages.uv_settings import UvSettings
from dlmatrix.runners.packages.venv_cache import environment_on, share_a_python
from dlmatrix.runners.runtimes.venv import Venv
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import CannotExist, NoVerdict


def built_wheels(
    image: Image,
    own: UvSettings,
    lease_log: LeaseLog,
    machine: Machine,
    workspace: Workspace,
    cancel: CancelToken,
    *,
    runs_there: bool = True,
) -> Venv:
    """The image's wheels, installed on the machine or found in its cache. A remote one needs its files first.

    A cluster's login node builds what never `runs_there`, so its own driver says nothing.
    """
    settings = own.options
    uses_its_driver = runs_there and image.processor == "gpu"
    pythons = _pythons(image, settings)
    with lease_log.phase("install", f"preparing {' '.join(image.wheels)} (cached after the first time)"):
        host: UvHost
        if isinstance(machine.host, LocalHost):
            host = LocalUv(settings.package_index, cancel, own.root)
        else:
            host = RemoteUv(machine, workspace, own, cancel)
        try:
            built = environment_on(
                host, image, pythons, own, workspace.path, lease_log.say, uses_its_driver=uses_its_driver
            )
        except CannotExist as why:
            if not settings.python or value_on(PYTHON, image.axes):
                raise
            # The flag has ruled it out, which says nothing of the cell.
            raise NoVerdict(f"With --python {settings.python} it {why}. Drop --python.") from None
    for warning in built.warnings:
        lease_log.warn(warning)
    return Venv(workspace, Path(built.python), built)


def require_possible(image: Image, settings: PackageSettings, lease_log: LeaseLog, cancel: CancelToken) -> None:
    """Raises CannotExist if this machine can tell as much, so that no host is rented to find it out."""
    _pythons(image, settings)
    if not image.software_axes:
        return
    # The host may reach an index that this machine does not.
    with lease_log.phase("resolve", f"resolving {' '.join(image.wheels)}"), suppress(NoVerdict):
        environment_spec(image, Resolver(LocalUv(settings.package_index, cancel), image, Platform(image.arch)))


def _pythons(image: Image, settings: PackageSettings) -> str:
    """The range of Pythons that --python asks for, or else that the projects of --with accept."""
    if not image.wheels:
        raise NoVerdict(f"{image} has no wheels to install on Python {settings.python}. Drop --python.")
    if version := settings.python:
        wanted = f"=={version}.*"
        if not share_a_python(image.python, wanted):
            raise NoVerdict(f"The wheels of {image} need Python {image.python}. Drop --python {version}.")
        return wanted
    paths = [Path(split_extras(str(given))[0]) for given in settings.with_ if isinstance(given, Path)]
    accepted = ",".join(filter(None, map(_requires_python, paths)))
    pinned = ",".join([*filter(None, map(_pinned_python, paths)), accepted]).strip(",")
    # Which Pythons a cell that follows the index has wheels for is not known yet, and a pin must not rule it out.
    if not (image.is_moving or image.software_axes) and share_a_python(image.python, pinned):
        return pinned
    # If no Python suits both, the install will say so, as a verdict.
    return accepted if share_a_python(image.python, accepted) else ""


def _pinned_python(path: Path) -> str:
    """The minor version in a source folder's .python-version, which uv takes by hand, as a range."""
    pin = re.search(r"(?m)^[^#\n]*?(3\.\d+)", Project(path).text(".python-version")) if path.is_dir() else None
    return f"=={pin[1]}.*" if pin else ""


def _requires_python(path: Path) -> str:
    """The range that a source folder or a wheel declares, if it is one."""
    declared = Project(path).requires_python if path.is_dir() else ""
    with suppress(BadZipFile):
        if path.suffix == ".whl" and (wheel := in_wheel(str(path))):
            declared = dict(line.partition(": ")[::2] for line in wheel.headers).get("Requires-Python", "")
    return "" if any(bad_range("python", declared)) else declared
