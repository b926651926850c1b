"""Our folder on a host: the scripts that we sent, and a folder for each process that we start."""

from __future__ import annotations

import codecs
import itertools
import os
import shlex
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

import container_tests
from matrix.check import Check
from runners.additions import Addition
from runners.archive import Archive, files_under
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
        self._mirrored = Path.cwd()  # the user's files keep their places below this folder

    def create(
        self, checks: Iterable[Check], inputs: Mapping[str, str | Path], additions: Iterable[Addition], stop: Stop
    ) -> None:
        with tempfile.TemporaryFile() as file:
            with Archive(file) as archive:
                try:
                    self._pack_checks(archive, list(checks))
                    _pack_inputs(archive, inputs, additions)
                except OSError as error:
                    raise NoVerdict(f"Could not read {error.filename}: {error.strerror}.") from None
            path = shlex.quote(self.path)
            script = f"umask 077 && mkdir -p {path}/jobs && mkdir -pm 777 {path}/files && tar -xpf - -C {path}/files"
            self.host.require("unpack the scripts", script, file, stop)

    def place(self, path: Path) -> str:
        """Where a script, or a file that a check brings, is below `files`."""
        if path.is_relative_to(BUILT_IN):
            return str(PurePosixPath(LIBRARY, "container_tests", path.relative_to(BUILT_IN)))
        return str(PurePosixPath("project", path.relative_to(self._mirrored)))

    def new_process(self) -> tuple[str, str]:
        """A name that is unique on the host, and a folder."""
        number = next(self._numbers)
        return f"{self.id}-{number:04}", f"{self.path}/jobs/{number}"

    def remove(self) -> bool:
        return not self.host.ask(shlex.join(["rm", "-rf", self.path])).code

    def _pack_checks(self, archive: Archive, checks: Sequence[Check]) -> None:
        own = [check for check in checks if not Path(check.script).is_relative_to(BUILT_IN)]
        files = dict.fromkeys(file for check in own for file in files_of(check))
        scripts = {Path(check.script) for check in own}
        self._mirrored = Path(os.path.commonpath([Path.cwd(), *files, *scripts]))
        archive.add_path(f"{LIBRARY}/container_tests", BUILT_IN)
        archive.add_folder(self.place(Path.cwd()))
        for file in files:
            if file in scripts:
                archive.add_bytes(self.place(file), _runnable(file))
            else:
                archive.add_path(self.place(file), file)


def files_of(check: Check) -> list[Path]:
    """All that a check brings. pytest also reads the conftest.py and the settings in the folders above."""
    script = Path(check.script)
    above = [it for it in script.parents if it.is_relative_to(Path.cwd())] if check.pytest else []
    for_pytest = [folder / name for folder in above for name in ("conftest.py", "__init__.py", "pytest.ini")]
    return [file for path in (script, *for_pytest, *map(Path, check.files)) for file in files_under(path)]


def _pack_inputs(archive: Archive, inputs: Mapping[str, str | Path], additions: Iterable[Addition]) -> None:
    for option, value in inputs.items():
        if isinstance(value, Path):
            archive.add_path(input_name(option, value), value)
    for addition in additions:
        for name, file in addition.files.items():
            archive.add_path(name, file)


def input_name(option: str, path: Path) -> str:
    return f"inputs/{option}/{path.resolve().name}"


def _runnable(script: Path) -> bytes:
    """A shell takes neither a byte-order mark nor CRLF, and a script with no #! line is a shell's."""
    data = script.read_bytes()
    if script.suffix == ".py" or b"\0" in data:
        return data
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    return data if data.startswith(b"#!") else b"#!/bin/sh\n" + data
