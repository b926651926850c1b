"""Writing the files of `dlmatrix init`. It overwrites none."""

from __future__ import annotations

import json
import os
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.report.ci import github_workflow
from dlmatrix.matrix.results.text import some
from dlmatrix.runners.cli.init.survey import Survey, survey
from dlmatrix.runners.cli.init.workflow import TEMPLATES, UNKNOWN_SOURCE, local_workflow, own_requirement
from dlmatrix.runners.cli.invocation import imports_dlmatrix
from dlmatrix.runners.config.commands import PREFIX
from dlmatrix.runners.config.load import split_arguments

_WORKFLOW = ".github/workflows/dlmatrix.yml"
_SECONDS_FOR_A_SUITE = 3600
_NOXFILE = '''\
"""Our tests, on {versions}.

Run them all:     dlmatrix run '*'
See the verdict:  dlmatrix report '*' --strict
"""

from dlmatrix import CATALOG, Check, Matrix, register

tests = Check("tests", {first}, framework={framework}, timeout={seconds}{more})

register(
    Matrix(CATALOG.images, [tests]).only(
{cells}
    ),
    options={options},
)
'''


def init(folder: Path, arguments: Sequence[str]) -> None:
    """Writes a noxfile for the project's own tests, or a starter where it finds none, and a workflow."""
    try:
        runner, is_dry = _options(arguments)
        found = survey(folder)
        files = _project_files(found, runner) if found else _starter_files(runner)
    except UsageError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"Cannot read {error.filename}: {error.strerror}. Run this in a folder of your own.")
    written = [_write(folder, name, text, is_dry) for name, text in files.items()]
    if found:
        print(f"found  tests in {', '.join(found.tests)}, for {_versions(found)}")
        if found.other_tests:
            print(f"left   out {some(found.other_tests, 3)}; to run those too, add them to the check's args")
    else:
        print("found  no tests that use PyTorch, TensorFlow or Chainer, so this is a starter to fill in")
    print("\n".join(written))
    if is_dry:
        return
    if UNKNOWN_SOURCE in files[_WORKFLOW]:
        print(f"\nIn {_WORKFLOW}, set MATRIX_REQUIREMENT to where CI can install dlmatrix from.")
    if not imports_dlmatrix(folder / "noxfile.py"):
        print("\nAdd this to your noxfile.py. Its own sessions stay as they are, with or without dlmatrix.")
        print("If it starts with a `# /// script` block, add dlmatrix to the dependencies there.\n")
        print(snippet(files["noxfile.py"]))
    if found:
        print("\nNext: dlmatrix run '*'\nThen: dlmatrix report '*' --strict")
    else:
        print(f"\nNext: dlmatrix pytorch-2.13-cpu-single --on {runner}")


def snippet(noxfile: str) -> str:
    """The noxfile's code, for another noxfile that has to load where dlmatrix is not installed."""
    code = noxfile.split('"""\n', 1)[1].strip()
    return f'import importlib.util\n\nif importlib.util.find_spec("dlmatrix"):\n{textwrap.indent(code, "    ")}'


def _options(arguments: Sequence[str]) -> tuple[str, bool]:
    """The values of --on and --dry-run."""
    flags, patterns = split_arguments(arguments)
    others = [flag for flag in flags if flag != ["--dry-run"]]
    if patterns or others not in ([], [["--on", "local"]], [["--on", "ec2"]]):
        raise UsageError(f"init takes --on local or --on ec2, --dry-run, and nothing else. Drop {' '.join(arguments)}.")
    return others[0][1] if others else "local", others != flags


def _versions(found: Survey) -> str:
    if found.declared:
        return f"{found.framework.title} {found.declared}"
    return f"the newest versions of {found.framework.title}"


def _project_files(found: Survey, runner: str) -> dict[str, str]:
    if not found.cells:
        raise UsageError(
            f"dlmatrix has no CPU cell for {_versions(found)} on a Python that this project accepts. "
            "Write a noxfile with an Image of your own: the manual's page your-matrix.md shows how."
        )

    def literal(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    first, *others = found.tests
    noxfile = _NOXFILE.format(
        versions=_versions(found),
        first=literal(first),
        framework=literal(found.framework.name),
        seconds=_SECONDS_FOR_A_SUITE,
        more=f", args={literal(others)}" if others else "",
        cells="\n".join(f"        {literal(cell)}," for cell in found.cells),
        options=literal({"on": runner, **found.options}),
    )
    return {"noxfile.py": noxfile, _WORKFLOW: _workflow("*", runner)}


def _starter_files(runner: str) -> dict[str, str]:
    return {
        "noxfile.py": (TEMPLATES / "starter_noxfile.py").read_text(encoding="utf-8"),
        "checks/smoke.py": (TEMPLATES / "starter_check.py").read_text(encoding="utf-8"),
        _WORKFLOW: _workflow("*-cpu-*" if runner == "local" else "*", runner),
    }


def _workflow(cells: str, runner: str) -> str:
    if runner == "local":
        return local_workflow([cells]) + "\n"
    return github_workflow(cells=[cells], prefix=PREFIX).replace(UNKNOWN_SOURCE, own_requirement()) + "\n"


def _write(folder: Path, name: str, text: str, is_dry: bool) -> str:
    """Writes a file unless it exists, and gives a line that says which."""
    if is_dry:
        return f"would keep {name}" if os.path.lexists(folder / name) else f"would write {name}"
    try:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        if not os.path.lexists(folder / name):
            sys.exit(f"Cannot write {name}: {error.strerror}. Run this in a folder of your own.")
        return f"kept   {name}, which is there already"
    return f"wrote  {name}"
