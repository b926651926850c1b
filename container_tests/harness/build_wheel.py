"""Building a source folder against this interpreter's framework, with build tools that are installed once."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, List, Sequence

from container_tests.harness import environment
from container_tests.harness.distributions import installed_in, site_folder
from container_tests.harness.install_request import Build
from container_tests.harness.layers import Layers, Problem, run, say

# Calls one of a build backend's hooks, as PEP 517 lays down. Only build_wheel has to exist.
_CALL_HOOK = """
import functools, importlib, json, os, sys
backend, backend_path, hook, arguments, answer = json.loads(sys.argv.pop())
sys.path[:1] = map(os.path.abspath, backend_path)
module, _, names = backend.partition(":")
backend = functools.reduce(getattr, filter(None, names.split(".")), importlib.import_module(module))
result = getattr(backend, hook, list)(*arguments)
with open(answer, "w") as file:
    json.dump(result, file)
"""


def build_wheel(source: Build, layers: Layers) -> Path:
    """Builds a copy of the folder."""
    work = Path(tempfile.mkdtemp(dir=str(layers.scratch)))
    shutil.copytree(source.top, str(work / "source"))
    folder = work / "source" / source.folder

    def call(hook: str, arguments: List[str], tools: Sequence[Path]) -> Any:
        python = environment.create(work / hook, tools)
        environ = {**os.environ, "PATH": "{}:{}".format(python.parent, os.environ.get("PATH", os.defpath))}
        answer = work / "answer.json"
        request = json.dumps([source.backend, source.backend_path, hook, arguments, str(answer)])
        said = run([str(python), "-c", _CALL_HOOK, request], folder, environ)
        if said is not None:
            raise Problem("build", said)
        return json.loads(answer.read_text())

    def install_declared(layer: Path) -> None:
        # As in an isolated build, they are the newest that the project allows, whatever the runtime has.
        if source.requires:
            layers.install(layer, source.requires, {})

    def install_asked_for(layer: Path) -> None:
        requirements = call("get_requires_for_build_wheel", [], [declared])
        if requirements:
            layers.install(layer, requirements, installed_in([site_folder(declared)]))

    declared = layers.cached("Build tools", source.requires, install_declared)
    asked_for = layers.cached("Further build tools", [declared.name, source.settings], install_asked_for)
    say("Building {} with {}".format(folder.name, source.backend))
    (work / "dist").mkdir()
    return work / "dist" / str(call("build_wheel", [str(work / "dist")], [asked_for, declared]))
