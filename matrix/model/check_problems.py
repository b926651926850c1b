"""What can be wrong with the declaration of a check."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Iterator
from pathlib import Path

from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.image import FRAMEWORK_NAME, PROGRAM_NAME
from dlmatrix.matrix.model.launcher import LAUNCHERS
from dlmatrix.matrix.model.metric import metric_problems
from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.matrix.model.validation import bad_choices, bad_name, bad_range, bad_requirements

_DOCUMENTS = {".md", ".markdown", ".rst", ".txt", ".html", ".ipynb", ".json", ".toml", ".yaml", ".yml", ".ini", ".cfg"}
_NO_GLOB_BELOW = re.compile(r"^[./]*$|^/|(^|/)\.\.(/|$)|[^/]\*\*|\*\*[^/]|\n")


def check_problems(check: Check) -> Iterator[str]:
    """A sentence for each thing that is wrong with the check's declaration."""
    if wrong_types := list(check.type_problems()):
        yield from wrong_types
        return
    yield from bad_name("The name", check.name, r"\w[\w.+-]{0,99}", '"all-reduce": letters, digits and dashes')
    yield from bad_range("versions", check.versions)
    yield from bad_choices("The processor", check.processors, PROCESSORS)
    yield from bad_choices("The launcher", [check.launcher] if check.launcher else [], LAUNCHERS)
    yield from bad_requirements("companions", check.companions)
    yield from bad_requirements("companion_by_version", list(map(str, check.companion_by_version.values())))
    if check.framework:
        yield from bad_name("The framework", check.framework, FRAMEWORK_NAME, '"pytorch", in lower case')
    for backend in check.backends:
        yield from bad_name("The backend", backend, r"[a-z][a-z0-9_]*", '"gloo", in lower case')
    for program in check.programs:
        yield from bad_name("The program", program, PROGRAM_NAME, '"mpirun"')
    if not 0 <= check.memory_gib < math.inf:
        yield f"memory_gib={check.memory_gib!r} is not usable. Give the GiB that each rank needs."
    for variable in (*check.env, *check.secrets):
        yield from bad_name("The variable", variable, r"[A-Za-z_][A-Za-z0-9_]*", '"BATCH_SIZE"')
    for part in (*check.skips, *check.known_issues):
        yield from part.problems()
    yield from metric_problems(check.metrics)
    if check.server:
        yield from check.server.problems()
        if check.hosts != 1 or check.uses_script_mode:
            yield "A Server runs on one host, through the image's entrypoint. Drop hosts, or the launcher."
    if not (Path(check.script).is_file() or (check.pytest and Path(check.script).is_dir())):
        yield f"there is no script {check.script}. Paths count from the noxfile."
    elif not check.pytest and _is_a_document(Path(check.script)):
        yield f'{check.script} is no program. To have pytest collect it, add pytest=True. For all tests, name ".".'
    for glob in check.outputs:
        if _NO_GLOB_BELOW.search(glob):
            yield f'outputs names {glob!r}. Give a glob below the check\'s folder, like "plots/**/*.png".'
    if check.outputs and check.uses_script_mode:
        yield f"launcher={check.launcher!r} has no folder to take outputs from. Drop outputs."
    for path in check.files:
        if not Path(path).exists():
            yield f"files names {path}, which does not exist. Paths count from the noxfile."
    if check.uses_script_mode and (check.companions or check.companion_by_version):
        yield f"launcher={check.launcher!r} runs the image as it is. Drop the companions, or pytest."
    if check.launcher in LAUNCHERS and LAUNCHERS[check.launcher].serves and check.hosts != 1:
        yield f"launcher={check.launcher!r} serves from one host. Drop hosts."
    ranks = 1 if check.ranks is None else check.ranks
    for name, number, least in (
        ("hosts", check.hosts, 1),
        ("ranks", ranks, 1),
        ("timeout", check.timeout, 1),
        ("retries", check.retries, 0),
    ):
        if not isinstance(number, int) or number < least:
            yield f"{name}={number!r} is not usable. Give a whole number, {least} or more."


def _is_a_document(script: Path) -> bool:
    """Whether `sh` would be handed text that was never meant for it."""
    if script.suffix.lower() not in _DOCUMENTS:
        return False
    with script.open("rb") as file:
        return not file.read(5).removeprefix(codecs.BOM_UTF8).startswith(b"#!")
