"""Installing packages on top of a runtime, which stays as it is. `harness/install.py` is the other end."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from dlmatrix.container_tests.harness.install_request import ANSWER, REQUEST_FILE, Base, Packages, Setup, as_json
from dlmatrix.matrix.catalog import distributions_of
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.planning.cost import INSTALL_SECONDS
from dlmatrix.runners.hosts.base import Sink, explain
from dlmatrix.runners.hosts.detached import DetachedProcess
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.packages.mirror import MIRROR
from dlmatrix.runners.packages.resolution import Resolution
from dlmatrix.runners.packages.uv_errors import account_in, answer_in, found_no_solution
from dlmatrix.runners.packages.uv_settings import UvSettings
from dlmatrix.runners.packages.with_packages import WithPackage, as_request
from dlmatrix.runners.prepare.probe import ProbeResult
from dlmatrix.runners.runtimes.base import Command, Runtime
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import Incompatible, NoVerdict

_ANSWER = f"\n{ANSWER}".encode()
_COMMANDS = "/environment/bin"
_NEWEST = {"UV_RESOLUTION": "highest"}


@dataclass(frozen=True)
class Installed:
    """An environment on top of a runtime. With no `commands`, it is the runtime as it is."""

    commands: str = ""  # the folder of its Python and its other commands
    layers: Sequence[str] = ()  # folders of packages, the uppermost first
    added: Mapping[str, str] = field(default_factory=dict)  # versions, by package
    replaced: Mapping[str, str] = field(default_factory=dict)  # the versions that those hide
    wheels: Sequence[str] = ()  # the packages that came from the user's own files
    hidden: Sequence[str] = ()  # those of the cell's own wheels that nothing requires
    lowered: Sequence[str] = ()  # the dependencies that are at their floors
    floors: Mapping[str, str] = field(default_factory=dict)  # as a result has them
    unknown_extras: Sequence[Sequence[str]] = ()  # each a package and an extra
    lock: str = ""  # of what is in its own layers
    warnings: Sequence[str] = ()

    @property
    def folders(self) -> list[str]:
        """Where all of it is."""
        return [self.commands.removesuffix(_COMMANDS), *self.layers] if self.commands else []

    def changes(self, names: Container[str] | None = None) -> list[str]:
        """What was there and is replaced, in words: all, or these packages. Another build of a version is no change."""
        replaced = {name: old for name, old in self.replaced.items() if names is None or name in names}
        return [f"{name} {old} with {self.added[name]}" for name, old in replaced.items() if old != self.added[name]]


class Installer:
    """Installs --with and companions on one host. `open_log` is told what is installed, and takes the output."""

    def __init__(
        self,
        machine: Machine,
        runtime: Runtime,
        image: Image,
        probed: ProbeResult,
        settings: UvSettings,
        open_log: Callable[[str], AbstractContextManager[Sink]],
        cancel: CancelToken,
    ) -> None:
        self.with_packages = Installed()
        self._runtime = runtime
        self._python = runtime.python
        self._python_version = probed.python_version or ""
        self._framework = _held(image, probed)
        self._settings = settings
        self._open_log = open_log
        self._cancel = cancel
        # A build looks for the GPUs to compile for.
        devices = () if image.processor == "cpu" else machine.devices
        self._command = Command("install.sh", processor=image.processor, devices=devices, writes_files=True)
        self._other_uvs: Iterator[str] = runtime.uv_candidates(machine, settings.options.package_index, cancel)
        self._uv = ""
        self._numbers = itertools.count(1)

    def install_with_packages(
        self, with_packages: Sequence[WithPackage], resolution: Resolution | None, hides_unrequired: bool
    ) -> Installed:
        """Installs --with, for all the jobs that the runtime goes on to run."""
        what = " ".join(with_package.label for with_package in with_packages)
        built = self._runtime.built
        base = Base(self._framework, (), (), None, ())
        if built:
            base = Base(self._framework, (), (), built.entry, built.wheels, hides_unrequired)
        if resolution is None:
            self.with_packages = self._install(what, as_request(with_packages), base, {})
        else:
            # The axis takes the place of the user's own setting.
            installed = self._install(what, resolution.applied_to(as_request(with_packages)), base, _NEWEST)
            floors = resolution.declared(installed.lowered, self._framework, self._python_version)
            self.with_packages = replace(installed, floors=floors)
        self._runtime.use(f"{self.with_packages.commands}/python")
        return self.with_packages

    def install_companions(self, requirements: Sequence[str]) -> Installed:
        """Installs companions above --with, for the jobs that are given this environment."""
        what, below = " ".join(requirements), self.with_packages
        base = Base(self._framework, below.wheels, below.layers, None, (), hidden=below.hidden)
        # The user's choice of the oldest releases is about their own dependencies, and not about pytest.
        installed = self._install(what, as_request([WithPackage(what, what, sorted(requirements))]), base, _NEWEST)
        return replace(installed, wheels=below.wheels)

    def _install(self, what: str, packages: Packages, base: Base, variables: Mapping[str, str]) -> Installed:
        runtime = self._runtime
        if not self._python:
            raise NoVerdict(f"{runtime.name} has no Python 3.6 or later to install {what} into.")
        folder = f"{runtime.files}/installed/{next(self._numbers)}"
        with self._open_log(what) as log:
            self._uv = self._uv or next(self._other_uvs, "")
            answer = self._ask(what, as_json(self._setup(variables), folder, packages, base), log)
            while answer.get("problem") == "uv" and (other := next(self._other_uvs, None)):
                self._uv = other
                answer = self._ask(what, as_json(self._setup(variables), folder, packages, base), log)
        if "problem" in answer:
            raise _problem(what, answer["problem"], answer["said"])
        return Installed(folder + _COMMANDS, **answer)

    def _setup(self, variables: Mapping[str, str]) -> Setup:
        runtime = self._runtime
        variables = {**(runtime.built.variables if runtime.built else {}), **variables}
        if "UV_INDEX_STRATEGY" in variables:
            # An index of the framework's nightlies also has old releases of common packages.
            variables["UV_INDEX_STRATEGY"] = "unsafe-first-match"
        mirror = f"{runtime.files}/{MIRROR}"
        return self._settings.setup(self._uv, runtime.cache, runtime.files, mirror, variables, runtime.is_users_machine)

    def _ask(self, what: str, request: str, log: Sink) -> dict[str, Any]:
        runtime, output = self._runtime, bytearray()
        logged = 0

        def take(data: bytes) -> None:
            """Logs whole lines, up to the answer."""
            nonlocal logged
            output.extend(data)
            end = output.find(_ANSWER, max(0, logged - 1)) + 1 or output.rfind(b"\n") + 1
            log(bytes(output[logged:end]))
            logged = max(logged, end)

        # In a file, as it may hold an index's password, and be longer than a variable may be.
        process = DetachedProcess(runtime.workspace)
        scripts = runtime.scripts(process, replace(self._command, arguments=[str(self._python)]))
        scripts = replace(scripts, files={**scripts.files, REQUEST_FILE: request.encode()})
        ending = process.run(scripts, take, self._cancel, setup=INSTALL_SECONDS)
        if ending.why == "timeout":
            raise NoVerdict(f"Installing {what} took over {INSTALL_SECONDS} s. Give a wheel that is built already.")
        said = output.decode(errors="replace")
        if not (ending.succeeded and (answer := answer_in(said))):
            raise NoVerdict(f"Could not install {what} in {runtime.name}: {explain(said)}")
        return answer


def _held(image: Image, probed: ProbeResult) -> dict[str, str]:
    """The versions that the cell's name speaks of, which nothing may replace.

    The framework's is there under each of its names: to require tensorflow must not replace tensorflow-cpu.
    """
    on_axes = {axis.name: probed.packages[axis.name] for axis in image.axes if axis.is_package}
    if not probed.version:
        return on_axes
    return on_axes | dict.fromkeys([*probed.framework, *distributions_of(image)], probed.version)


def _problem(what: str, kind: str, said: str) -> Incompatible | NoVerdict:
    if kind == "unreachable":
        return NoVerdict(
            f"The package index could not be reached to install {what}. "
            "Give the host a way to it, or name your own with --package-index."
        )
    if kind == "conflict":
        return Incompatible(f"{what} conflicts with what is under test: {account_in(said)}")
    if kind == "floors":
        return NoVerdict(f"Could not install {what} at its floors: {account_in(said)} Raise the floor that is named.")
    if kind == "build":
        errors = [line for line in said.splitlines() if re.search(r"\berror:|Error:", line)]
        errors = [line for line in errors if "Failed to build" not in line] or errors
        # A compiler's first error says more than the traceback that follows it.
        first_and_last = dict.fromkeys([*errors[:1], *errors[-1:]])
        return NoVerdict(f"Could not build {what}: {explain(chr(10).join(first_and_last) or said)}")
    if found_no_solution(said) or "Hash mismatch" in said:
        return NoVerdict(f"Could not install {what}: {account_in(said)}")
    return NoVerdict(f"Could not install {what}: {explain(said)}")
