"""Writing the files of `dlmatrix init`. It overwrites none."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.report.ci import Pipeline
from dlmatrix.runners.cli.init.noxfile_text import noxfile_text, options_text, snippet
from dlmatrix.runners.cli.init.survey import Survey, survey
from dlmatrix.runners.cli.invocation import imports_dlmatrix
from dlmatrix.runners.cli.pipeline import UNKNOWN_SOURCE, pipeline_of
from dlmatrix.runners.config.command_line import CommandLine
from dlmatrix.runners.config.load import read_settings, split_arguments
from dlmatrix.runners.config.options import is_for, is_list, option_named, runners_of
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.git import git_output, top_of_checkout

_TEMPLATES = Path(__file__).parents[1] / "templates"
_WORKFLOW = ".github/workflows/dlmatrix.yml"


def init(folder: Path, arguments: Sequence[str]) -> None:
    """Writes a noxfile for the project's own tests, or a starter where it finds none, and a workflow."""
    try:
        settings, options = _read(arguments, folder)
        pipeline = pipeline_of(settings, CommandLine("", "", program=["dlmatrix"], is_nox_form=False), ["*"], folder)
        found = survey(folder, RUNNERS[settings.on].capabilities.runs_wheels)
        files = _project_files(found, options, pipeline) if found else _starter_files(options, pipeline)
    except (UsageError, NoVerdict) as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"Cannot read {error.filename}: {error.strerror}. Run this in a folder of your own.")
    new = [name for name in files if not os.path.lexists(folder / name)]
    written = [_write(folder, name, text, settings.dry_run) for name, text in files.items()]
    _say_what_was_found(found)
    print("\n".join(written))
    if settings.dry_run:
        return
    for name in new:
        if rule := _rule_that_ignores(name, folder):
            print(f"\ngit ignores {name}, because of {rule}, so CI would not see it. Run: git add --force {name}")
    if pipeline.folder != "." and _WORKFLOW in new:
        print(
            f"\nGitHub reads workflows only at the top of a repository. Move {_WORKFLOW} to {top_of_checkout(folder)}."
        )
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


def _read(arguments: Sequence[str], folder: Path) -> tuple[Settings, dict[str, object]]:
    """The settings, and the options that the noxfile is to have. --on counts only as a flag."""
    flags, patterns = split_arguments(arguments)
    settings = read_settings([["--on", "local"], *flags], os.environ, folder, folder)
    if patterns:
        raise UsageError(f"init takes options alone. Drop {patterns[0]}.")
    if settings.on == "auto":
        raise UsageError("A workflow has to know where its cells run. Give another --on, or none for local.")
    options: dict[str, object] = {"on": settings.on}
    for flag, *value in flags:
        name = option_named(flag)
        if is_for(name, "init"):
            continue
        is_the_runners_own = settings.on in runners_of(name) and "local" not in runners_of(name)
        if not (is_the_runners_own or (name == "region" and RUNNERS[settings.on].costs_money)):
            raise UsageError(f"init takes --on with that runner's own options, --runs-on and --dry-run. Drop {flag}.")
        every_value = [text for other, *texts in flags if other == flag for text in texts]
        options[flag[2:]] = every_value if is_list(name) else next(iter(value), True)
    return settings, options


def _project_files(found: Survey, options: dict[str, object], pipeline: Pipeline) -> dict[str, str]:
    runner = RUNNERS[pipeline.runner]
    if runner.capabilities.refuses_with_packages:
        raise UsageError(f"{runner.place} runs an image as it is, and cannot install your project. Use --on ec2.")
    if uncovered := [one.versions.title for one in found.covered if not one.versions.cells]:
        lacking = "Neither dlmatrix nor the package index has wheels"
        if not runner.capabilities.runs_wheels:
            lacking = f"{runner.place} runs images alone, and dlmatrix has no image"
        raise UsageError(
            f"{lacking} of {uncovered[0]} for a Python that this project accepts. "
            "Write a noxfile with an Image of your own: the manual's page your-matrix.md shows how."
        )
    pipeline = replace(pipeline, cells_for_a_change=found.cells_for_a_change, history=True, has_pytest=True)
    return {"noxfile.py": noxfile_text(found, options), _WORKFLOW: pipeline.github_workflow() + "\n"}


def _starter_files(options: dict[str, object], pipeline: Pipeline) -> dict[str, str]:
    noxfile = (_TEMPLATES / "starter_noxfile.py").read_text(encoding="utf-8")
    return {
        "noxfile.py": noxfile.replace('options={"on": "local"}', options_text(options)),
        "checks/smoke.py": (_TEMPLATES / "starter_check.py").read_text(encoding="utf-8"),
        _WORKFLOW: replace(pipeline, cells_for_a_change=["*"], history=True).github_workflow() + "\n",
    }


def _say_what_was_found(found: Survey | None) -> None:
    if not found:
        print("found  no tests that use PyTorch, TensorFlow, JAX or Chainer, so this is a starter to fill in")
        return
    print(f"found  tests, for {' and '.join(one.versions.title for one in found.covered)}")
    if found.needs_from:
        print(f"found  what the tests need in {' and '.join(found.needs_from)}")
    else:
        print("found  no list of what the tests need, so they get the project's own requirements and pytest")
    for what in found.left_out:
        print(f"left   out {what}")


def _rule_that_ignores(name: str, folder: Path) -> str:
    """The file and the line of the rule, or nothing if git does not ignore the name."""
    if not git_output(folder, "check-ignore", name):
        return ""
    return git_output(folder, "check-ignore", "--verbose", name).partition("\t")[0]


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
