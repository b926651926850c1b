"""Installing packages on top of a runtime, which stays as it is. `harness/overlay.py` is the other end."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from dlmatrix.matrix.catalog import FRAMEWORKS
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.planning.cost import INSTALL_SECONDS
from dlmatrix.runners.config.parsers import split_extras
from dlmatrix.runners.config.settings import PackageSettings
from dlmatrix.runners.executor.probe import ProbeResult
from dlmatrix.runners.executor.with_packages import WithPackage
from dlmatrix.runners.hosts.base import Sink, explain
from dlmatrix.runners.hosts.detached import DetachedProcess
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.runtimes.base import Command, Runtime
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import Incompatible, NoVerdict

_ANSWER = re.compile(rb"^dlmatrix installed (.+)$", re.MULTILINE)
_COMMANDS = "/environment/bin"
_LONGEST_CAUSE = 1000


@dataclass(frozen=True)
class Installed:
    """An environment on top of a runtime. With no `commands`, it is the runtime as it is."""

    commands: str = ""  # the folder of its Python and its other commands
    layers: Sequence[str] = ()  # folders of packages, the uppermost first
    added: Mapping[str, str] = field(default_factory=dict)  # versions, by package
    replaced: Mapping[str, str] = field(default_factory=dict)  # the versions that those hide
    wheels: Sequence[str] = ()  # the packages that came from the user's own files
    unknown_extras: Sequence[str] = ()  # as NAME[EXTRA]

    @property
    def folders(self) -> list[str]:
        """Where all of it is."""
        return [self.commands.removesuffix(_COMMANDS), *self.layers] if self.commands else []

    @property
    def changes(self) -> list[str]:
        """What was there and is replaced, in words. The user's own build of a version is no change."""
        return [
            f"{name} {old} with {self.added[name]}" for name, old in self.replaced.items() if old != self.added[name]
        ]


class Installer:
    """Installs --with and companions on one host. `open_log` is told what is installed, and takes the output."""

    def __init__(
        self,
        machine: Machine,
        runtime: Runtime,
        image: Image,
        probed: ProbeResult,
        settings: PackageSettings,
        open_log: Callable[[str], AbstractContextManager[Sink]],
        cancel: CancelToken,
    ) -> None:
        self.additions = Installed()
        self._runtime = runtime
        self._python = runtime.python
        self._framework = _held(image, probed)
        self._index = settings.package_index
        self._open_log = open_log
        self._cancel = cancel
        # A build looks for the GPUs to compile for.
        devices = () if image.processor == "cpu" else machine.devices
        self._command = Command("layer.sh", processor=image.processor, devices=devices, writes_files=True)
        self._other_uvs: Iterator[str] = runtime.uv_candidates(machine, settings.package_index, cancel)
        self._uv: str | None = None
        self._numbers = itertools.count(1)

    def add(self, additions: Sequence[WithPackage]) -> Installed:
        """Installs --with, for all the jobs that the runtime goes on to run."""
        what = " ".join(addition.label for addition in additions)
        self.additions = self._install(what, _request(additions, self._runtime.files))
        self._runtime.use(f"{self.additions.commands}/python")
        return self.additions

    def companions(self, requirements: Sequence[str]) -> Installed:
        """Installs companions above --with, for the jobs that are given this environment."""
        request = {**_request([], ""), "requirements": sorted(requirements)}
        return replace(self._install(" ".join(requirements), request), wheels=self.additions.wheels)

    def _install(self, what: str, wanted: Mapping[str, Any]) -> Installed:
        runtime = self._runtime
        if not self._python:
            raise NoVerdict(f"{runtime.name} has no Python 3.6 or later to install {what} into.")
        folder = f"{runtime.files}/installed/{next(self._numbers)}"
        request = {
            **wanted,
            "folder": folder,
            "cache": runtime.layers,
            "layers": self.additions.layers,
            "framework": self._framework,
            "held": self.additions.wheels,
            "index": self._index,
        }
        with self._open_log(what) as log:
            self._uv = self._uv or next(self._other_uvs, self._uv)
            answer = self._ask(what, request, log)
            while answer.get("problem") == "uv" and (other := next(self._other_uvs, None)):
                self._uv = other
                answer = self._ask(what, request, log)
        if "problem" in answer:
            raise _problem(what, answer["problem"], answer["said"])
        return Installed(folder + _COMMANDS, **answer)

    def _ask(self, what: str, request: Mapping[str, Any], log: Sink) -> dict[str, Any]:
        runtime, output = self._runtime, bytearray()

        def take(data: bytes) -> None:
            output.extend(data)
            log(data)

        # In a variable, as the request may hold an index's password.
        variables = {"DLMATRIX_JOB_INSTALL": json.dumps({**request, "uv": self._uv})}
        command = replace(self._command, arguments=[str(self._python)], variables=variables)
        process = DetachedProcess(runtime.workspace)
        ending = process.run(runtime.scripts(process, command), take, self._cancel, setup=INSTALL_SECONDS)
        if ending.why == "timeout":
            raise NoVerdict(f"Installing {what} took over {INSTALL_SECONDS} s. Give a wheel that is built already.")
        answers = _ANSWER.findall(output)
        if not (ending.succeeded and answers):
            raise NoVerdict(f"Could not install {what} in {runtime.name}: {explain(output.decode(errors='replace'))}")
        return dict(json.loads(answers[-1]))


def _held(image: Image, probed: ProbeResult) -> dict[str, str]:
    """The versions that the cell's name speaks of, which nothing may replace.

    The framework's is there under each of its names: to require tensorflow must not replace tensorflow-cpu.
    """
    on_axes = {axis.name: probed.packages[axis.name] for axis in image.axes if axis.is_package}
    if not probed.version:
        return on_axes
    known = None if image.package else FRAMEWORKS.get(image.framework)
    return on_axes | dict.fromkeys([*probed.framework, *(known.distributions if known else ())], probed.version)


def _request(additions: Sequence[WithPackage], files: str) -> dict[str, Any]:
    """The part of a request that says what to install."""
    request: dict[str, Any] = {"requirements": [], "wheels": {}, "builds": [], "listed": {}, "afresh": False}
    for addition in additions:
        path, extras = split_extras(f"{files}/{addition.requirement}")
        if addition.build:
            request["builds"].append({**addition.build._asdict(), "top": f"{files}/{addition.build.top}"})
        elif addition.files and path.endswith(".whl"):
            request["wheels"][path] = extras
        elif addition.requirement:
            request["requirements"].append(path + extras if addition.files else addition.requirement)
            # Whoever names a range means its newest release, even one of an hour ago.
            request["afresh"] |= bool(addition.files) or not addition.is_fixed
        lists = {"--requirements": addition.listed, "--constraints": addition.constraints}
        for option, lines in {**lists, "--overrides": addition.overrides}.items():
            request["listed"].setdefault(option, []).extend(lines)
    request["listed"] = {option: lines for option, lines in request["listed"].items() if lines}
    return request


def _problem(what: str, kind: str, said: str) -> Incompatible | NoVerdict:
    if kind == "unreachable":
        return NoVerdict(
            f"The package index could not be reached to install {what}. "
            "Give the host a way to it, or name your own with --package-index."
        )
    if kind == "conflict":
        return Incompatible(f"{what} conflicts with what is under test: {_cause(said)}")
    if kind == "build":
        errors = [line for line in said.splitlines() if re.search(r"\berror:|Error:", line)]
        # A compiler's first error says more than the traceback that follows it.
        first_and_last = dict.fromkeys([*errors[:1], *errors[-1:]])
        return NoVerdict(f"Could not build {what}: {explain(chr(10).join(first_and_last) or said)}")
    if "No solution found" in said:
        return NoVerdict(f"Could not install {what}: {_cause(said)}")
    return NoVerdict(f"Could not install {what}: {explain(said)}")


def _cause(said: str) -> str:
    """uv's account of why nothing fits, on one line. It says "depends on" as pip does, which known issues match."""
    account = " ".join(said[max(said.find("Because "), 0) :].split())
    account = re.sub(r"all versions of (\S+) depend on", r"every version of \1 depends on", account)
    if len(account) > _LONGEST_CAUSE:
        return f"{account[: _LONGEST_CAUSE // 2]} [...] {account[-_LONGEST_CAUSE // 2 :]}"
    return account
