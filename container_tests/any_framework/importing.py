"""Importing each module in a process of its own, as an import can crash, hang, or change how the next one goes."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Dict, List, NamedTuple, Sequence

from container_tests.any_framework import causes
from container_tests.any_framework.modules import Module
from container_tests.harness.distributions import canonical

IMPORT_SECONDS = 120
# The job has two cores, and memory for two frameworks at once.
_MOST_AT_ONCE = 2
_HERE = Path(__file__).parent
_LONGEST_OUTPUT = 20_000
# A library that finds these may wait for other ranks.
_OF_A_LAUNCHER = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_OF_A_FRAMEWORK = re.compile(r"lib(torch|c10|caffe2|shm|tensorflow|cu(?!rl|ps|da\.)|nv(?!idia)|nccl)")  # with its CUDA
_ASKS_FOR_AN_ORDER = re.compile(r"(?i)\bimport(ed)?\b.{0,40}\b(before|after|first)\b")

_WANTS_A_NAME = re.compile(r"ImportError: cannot import name |AttributeError: ")


class Outcome(NamedTuple):
    """How a module fared. Each step that was tried has a list of errors, which is empty if it went well."""

    module: Module
    imports: Dict[str, List[str]]
    files: Dict[str, List[str]]
    output: str


def examine(modules: Sequence[Module], framework: str, seconds: float = IMPORT_SECONDS) -> List[Outcome]:
    """Imports the modules and loads their compiled files. Ends whatever they have started."""
    with tempfile.TemporaryDirectory() as scratch:
        importer = _Importer(modules, framework, Path(scratch), seconds)
        # The largest first, so that no core is left with one of them at the end.
        ordered = sorted(modules, key=lambda module: -len(module.package.files))
        try:
            with ThreadPoolExecutor(_cores()) as pool:
                return list(pool.map(importer.examine, ordered))
        finally:
            importer.end_daemons()


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return min(_MOST_AT_ONCE, len(os.sched_getaffinity(0)))
    return min(_MOST_AT_ONCE, os.cpu_count() or 1)


def _needs_its_framework(error: str) -> bool:
    """Any other package has to import by itself. LightGBM without libgomp is broken, although torch holds a copy."""
    return bool(_OF_A_FRAMEWORK.match(causes.missing_library(error) or "") or causes.NO_SYMBOL.search(error))


class _Importer:
    def __init__(self, modules: Sequence[Module], framework: str, scratch: Path, seconds: float) -> None:
        self._scratch = scratch
        self._seconds = seconds
        self._modules = modules
        self._names = {module.name for module in modules}
        self._frameworks = sorted(self._names & {framework, "torch"})
        self._libraries: Dict[str, str] = {}
        for module in modules:
            for file in module.compiled:
                name = file.rpartition("/")[2]
                if name.startswith("lib"):
                    self._libraries.setdefault(name, f"{module.package.site}/{file}")
        (scratch / "bytecode").mkdir()
        # It begins with the job's id, so that the job's own sweep finds these processes if we are killed.
        self._mark = f"{os.environ.get('DLMATRIX_JOB_ID', '')}-{scratch.name}"
        self._variables = {name: value for name, value in os.environ.items() if name not in _OF_A_LAUNCHER}
        self._variables["DLMATRIX_JOB_ID"] = self._mark

    def examine(self, module: Module) -> Outcome:
        outcome = self._examine_after([], module)
        errors = [error for some in outcome.imports.values() for error in some]
        errors += [error for some in outcome.files.values() for error in some if causes.NO_SYMBOL.search(error)]
        first = [name for name in self._frameworks if name != module.name]
        # An extension such as apex's is meant to be imported after its framework, whose libraries it then finds.
        if first and module.name not in self._frameworks and any(map(_needs_its_framework, errors)):
            return self._examine_after(first, module)
        # psycopg_binary says that psycopg has to be imported before it.
        named = {word for error in errors if _ASKS_FOR_AN_ORDER.search(error) for word in re.findall(r"\w+", error)}
        first = sorted((named & self._names) - {module.name})
        if first:
            return self._examine_after(first, module)
        # defopt gives sphinxcontrib-napoleon, which it brings, a name that Python has dropped.
        if any(map(_WANTS_A_NAME.match, outcome.imports.get(module.name, []))):
            users = [one.name for one in self._modules if canonical(module.package.name) in one.package.needs]
            again = self._examine_after(users, module) if len(users) == 1 else outcome
            return outcome if again.imports[module.name] else again
        return outcome

    def end_daemons(self) -> None:
        command = ["/bin/sh", str(_HERE.parent / "harness" / "sweep.sh"), self._mark]
        subprocess.run(command, stdin=subprocess.DEVNULL)

    def _examine_after(self, first: List[str], module: Module) -> Outcome:
        folder = Path(tempfile.mkdtemp(dir=str(self._scratch)))
        request = {
            "first": first,
            "imports": [name for name in module.imports if name not in module.members],
            "members": module.members,
            "site": str(module.package.site),
            "compiled": module.compiled,
            "libraries": self._libraries if module.compiled else {},
            "bytecode": str(self._scratch / "bytecode"),
        }
        (folder / "request.json").write_text(json.dumps(request))
        (folder / "steps.jsonl").touch()
        ending = self._wait_for_process(folder)
        steps = dict(map(json.loads, (folder / "steps.jsonl").read_text().splitlines()))
        unfinished = [name for name in module.imports if name not in steps]
        if unfinished and not steps.get(module.name):
            steps[unfinished[0]] = [ending]
        imports = {name: steps[name] for name in module.imports if name in steps}
        files = {}
        for file in module.compiled:
            if file in steps:
                # A module that is imported out of turn may fail in many innocent ways.
                on_import = steps.get(f"import {file}", [])
                files[file] = steps[file] or list(filter(causes.is_built_for_another, on_import))
        return Outcome(module, imports, files, _end_of(folder / "output"))

    def _wait_for_process(self, folder: Path) -> str:
        """Runs try_module.py, and says how it ended."""
        command = [sys.executable, "-u", "-X", "faulthandler", str(_HERE / "try_module.py"), str(folder)]
        # Into a file, as a daemon would hold a pipe open.
        with (folder / "output").open("wb") as output:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=str(folder),
                env=self._variables,
                start_new_session=True,
            )
        is_late = threading.Event()

        def end_it() -> None:
            is_late.set()
            _end_group(process.pid)

        timer = threading.Timer(self._seconds, end_it)  # Popen's own timeout polls, which costs seconds in all
        timer.start()
        code = process.wait()
        timer.cancel()
        _end_group(process.pid)
        if is_late.is_set():
            return f"{causes.STOPPED} after {self._seconds:g} s"
        if -code in causes.CRASHES:
            return f"{causes.CRASHED} with {signal.Signals(-code).name}"
        return f"{causes.ENDED} ended with code {code}"


def _end_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _end_of(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LONGEST_OUTPUT))
        return file.read().decode("ascii", errors="backslashreplace")
