"""Makes an environment with packages on top of this interpreter's own, and changes none of those.

runners/prepare/installer.py is the other end.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, Dict, Iterator, List, Mapping, Optional

from container_tests.harness import environment
from container_tests.harness.build_wheel import build_wheel
from container_tests.harness.distributions import Distribution, canonical, in_wheel, installed_in, site_folder
from container_tests.harness.install_request import ANSWER, REQUEST_VARIABLE, Request
from container_tests.harness.layers import Layers, Problem, say


def install(request: Request) -> Dict[str, Any]:
    """Makes the environment, and says what it has that was not there before."""
    folder, lower = Path(request.folder), [Path(layer) for layer in request.layers]
    below = installed_in([*map(site_folder, lower), *map(Path, filter(None, sys.path))])
    framework = [below.get(name, Distribution(name, version, [])) for name, version in request.framework.items()]
    layers = Layers(request.uv, Path(request.cache), framework, request.package_index)

    files = {str(build_wheel(source, layers)): source.extras for source in request.packages.builds}
    files.update(request.packages.wheels)
    wheels = {path + extras: in_wheel(path) for path, extras in files.items()}
    new = [_dependencies(request, wheels, below, layers)]
    if files:
        # Apart from their dependencies, as they change with every edit.
        layers.pip("install", folder / "wheels", ["--no-deps", *files])
        new.insert(0, folder / "wheels")
    environment.create(folder / "environment", [*new, *lower])

    in_new_layers = installed_in(map(site_folder, new))
    added = {name: found.version for name, found in in_new_layers.items()}
    named = [wheel.name + text.rpartition(".whl")[2] for text, wheel in wheels.items() if wheel]
    say("On top: " + (" ".join("{}=={}".format(*pair) for pair in sorted(added.items())) or "nothing"))
    return {
        "layers": [str(layer) for layer in new],
        "added": added,
        "replaced": {name: below[name].version for name in added if name in below},
        "wheels": [wheel.name for wheel in wheels.values() if wheel],
        "unknown_extras": list(_unknown_extras([*request.packages.requirements, *named], {**below, **in_new_layers})),
    }


def _unknown_extras(requirements: List[str], installed: Mapping[str, Distribution]) -> Iterator[str]:
    """The extras that were asked for and that their package does not have, as NAME[EXTRA]. uv passes over those."""
    for requirement in requirements:
        match = re.match(r"([\w.-]+) *\[(.*?)\]", requirement)
        if match and canonical(match.group(1)) in installed:
            package = installed[canonical(match.group(1))]
            for extra in re.findall(r"[\w.-]+", match.group(2)):
                if canonical(extra) not in package.extras:
                    yield "{}[{}]".format(package.name, extra)


def _dependencies(
    request: Request,
    wheels: Mapping[str, Optional[Distribution]],
    below: Mapping[str, Distribution],
    layers: Layers,
) -> Path:
    """A layer with the requirements, and with what the wheels require."""
    arguments = [*request.packages.requirements, *wheels]
    for option, lines in request.packages.listed.items():
        name = option.strip("-") + ".txt"
        (layers.scratch / name).write_text("\n".join(lines), encoding="utf-8")
        arguments += [option, name]

    def fill(layer: Path) -> None:
        layers.install(layer, arguments, below, request.held)
        if wheels:
            layers.pip("uninstall", layer, [wheel.name for wheel in wheels.values() if wheel])

    wanted = [
        request.packages.requirements,
        request.packages.listed,
        [_needs(text, wheel) for text, wheel in wheels.items()],
    ]
    # A URL can give other code at any moment.
    if request.packages.afresh or "://" in repr(wanted):
        layer = Path(request.folder, "dependencies")
        fill(layer)
        return layer
    recipe = [wanted, request.held, sorted(found.stem for found in below.values())]
    return layers.cached("Dependencies", recipe, fill)


def _needs(requirement: str, wheel: Optional[Distribution]) -> List[str]:
    """All of a wheel that bears on what is installed with it."""
    if not wheel:
        return []
    release = re.split(r"\.dev|\+", wheel.version)[0]
    extras = requirement.rpartition(".whl")[2]
    return [wheel.name, release, extras, *(line for line in wheel.headers if line.startswith("Requires-"))]


def _require_uv(path: str) -> None:
    try:
        subprocess.run([path, "--version"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Problem("uv", str(error)) from None


def main() -> None:
    request = Request.from_json(os.environ.pop(REQUEST_VARIABLE))
    try:
        _require_uv(request.uv)
        answer = install(request)
    except Problem as problem:
        answer = {"problem": problem.kind, "said": str(problem)[-20000:]}
    say("\n" + ANSWER + json.dumps(answer))


if __name__ == "__main__":
    main()
