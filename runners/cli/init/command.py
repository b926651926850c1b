"""Writing the files of `dlmatrix init`. It overwrites none."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.report.ci import github_workflow
from dlmatrix.runners.cli.init.noxfile_text import noxfile_text, snippet
from dlmatrix.runners.cli.init.survey import Survey, survey
from dlmatrix.runners.cli.init.workflow import TEMPLATES, UNKNOWN_SOURCE, local_workflow, own_requirement
from dlmatrix.runners.cli.invocation import imports_dlmatrix
from dlmatrix.runners.config.commands import PREFIX
from dlmatrix.runners.config.load import read_settings, split_arguments
from dlmatrix.runners.support.errors import NoVerdict

_WORKFLOW = ".github/workflows/dlmatrix.yml"


def init(folder: Path, arguments: Sequence[str]) -> None:
    """Writes a noxfile for the project's own tests, or a starter where it finds none, and a workflow."""
    try:
        runner, is_dry = _options(arguments, folder)
        found = survey(folder)
        files = _project_files(found, runner) if found else _starter_files(runner)
    except (UsageError, NoVerdict) as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"Cannot read {error.filename}: {error.strerror}. Run this in a folder of your own.")
    written = [_write(folder, name, text, is_dry) for name, text in files.items()]
    if found:
        print(f"found  tests, for {' and '.join(one.versions.title for one in found.covered)}")
        if found.needs_from:
            print(f"found  what the tests need in {' and '.join(found.needs_from)}")
        else:
            print("found  no list of what the tests need, so they get the project's own requirements and pytest")
        for what in found.left_out:
            print(f"left   out {what}")
    else:
        print("found  no tests that use PyTorch, TensorFlow, JAX or Chainer, so this is a starter to fill in")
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
        print("\nNext: dlmatrix pytorch-2.13-cpu-single")


def _options(arguments: Sequence[str], folder: Path) -> tuple[str, bool]:
    """The value of --on, which counts only as a flag, and that of --dry-run."""
    flags, patterns = split_arguments(arguments)
    others = [flag for flag in flags if flag[0] != "--dry-run"]
    if patterns or others not in ([], [["--on", "local"]], [["--on", "ec2"]]):
        raise UsageError(f"init takes --on local or --on ec2, --dry-run, and nothing else. Drop {' '.join(arguments)}.")
    return others[0][1] if others else "local", read_settings(flags, os.environ, folder, folder).dry_run


def _project_files(found: Survey, runner: str) -> dict[str, str]:
    if uncovered := [one.versions.title for one in found.covered if not one.versions.cells]:
        raise UsageError(
            f"Neither dlmatrix nor the package index has wheels of {uncovered[0]} for a Python that this project "
            "accepts. Write a noxfile with an Image of your own: the manual's page your-matrix.md shows how."
        )
    return {"noxfile.py": noxfile_text(found, runner), _WORKFLOW: _workflow("*", runner)}


def _starter_files(runner: str) -> dict[str, str]:
    noxfile = (TEMPLATES / "starter_noxfile.py").read_text(encoding="utf-8")
    return {
        "noxfile.py": noxfile.replace('"on": "local"', f'"on": "{runner}"'),
        "checks/smoke.py": (TEMPLATES / "starter_check.py").read_text(encoding="utf-8"),
        _WORKFLOW: _workflow("*", runner),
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
