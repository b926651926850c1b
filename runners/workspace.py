"""Our folder on a host: the scripts that we sent, and a folder for each process that we start."""

from __future__ import annotations

import codecs
import itertools
import os
import shlex
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import container_tests
from matrix.check import Check
from runners.archive import Archive
from runners.errors import NoVerdict
from runners.hosts.host import Host
from runners.stop import Stop

BUILT_IN = Path(container_tests.__file__).parent
LIBRARY = "lib"
HARNESS = f"{LIBRARY}/container_tests/harness"


class Workspace:
    def __init__(self, host: Host, parent: str) -> None:
        self.host = host
        self.id = f"dlmatrix-{os.urandom(5).hex()}"
        self.path = f"{parent}/{self.id}"
        self.files = f"{self.path}/files"
        self._numbers = itertools.count(1)
        self._scripts: dict[str, str] = {}

    def create(self, checks: Iterable[Check], inputs: Mapping[str, str | Path], stop: Stop) -> None:
        with tempfile.TemporaryFile() as file:
            with Archive(file) as archive:
                try:
                    self._pack(archive, checks, inputs)
                except OSError as error:
                    raise NoVerdict(f"Could not read {error.filename}: {error.strerror}.") from None
            path = shlex.quote(self.path)
            script = f"umask 077 && mkdir -p {path}/jobs {path}/files && tar -xpf - -C {path}/files"
            self.host.require("unpack the scripts", script, file, stop)

    def script(self, check: Check) -> str:
        """Where the check's script is, below `files`."""
        return self._scripts[str(check.script)]

    def new_process(self) -> tuple[str, str]:
        """A name that is unique on the host, and a folder."""
        number = next(self._numbers)
        return f"{self.id}-{number:04}", f"{self.path}/jobs/{number}"

    def remove(self) -> bool:
        return not self.host.ask(shlex.join(["rm", "-rf", self.path])).code

    def _pack(self, archive: Archive, checks: Iterable[Check], inputs: Mapping[str, str | Path]) -> None:
        archive.add_path(f"{LIBRARY}/container_tests", BUILT_IN)
        for script in dict.fromkeys(Path(check.script) for check in checks):
            if script.is_relative_to(BUILT_IN):
                name = f"{LIBRARY}/container_tests/{script.relative_to(BUILT_IN)}"
            else:
                name = f"checks/{len(self._scripts)}/{script.name}"
                archive.add_bytes(name, _runnable(script))
            self._scripts[str(script)] = name
        for option, value in inputs.items():
            if isinstance(value, Path):
                archive.add_path(input_name(option, value), value)


def input_name(option: str, path: Path) -> str:
    return f"inputs/{option}/{path.resolve().name}"


def _runnable(script: Path) -> bytes:
    """A shell takes neither a byte-order mark nor CRLF, and a script with no #! line is a shell's."""
    data = script.read_bytes()
    if script.suffix == ".py" or b"\0" in data:
        return data
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    return data if data.startswith(b"#!") else b"#!/bin/sh\n" + data
