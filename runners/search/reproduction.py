"""The command that runs a check on one stack, outside any search."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterator
from dataclasses import replace

from packaging.requirements import Requirement

from dlmatrix.matrix.analysis.search.outcome import NOTHING, Stack
from dlmatrix.runners.packages.requirements import indexed_name_in
from dlmatrix.runners.search.trials import TrialExecutor

_FOLDER = "bisect-env"


def reproduction(executor: TrialExecutor, stack: Stack, cells: Collection[str]) -> str:
    """`cells` are the names that the noxfile has."""
    runner, command, pins = executor.runner, executor.context.command, dict(stack.pins)
    command = replace(command, flags=command.all_flags, from_variables=())
    flags = [flag for flag in command.flags if not (flag[0] == "--with" and indexed_name_in(flag[1]) in pins)]
    where = runner.name
    cell, before = executor.spec_for(stack).cell.name, []

    def without(options: Collection[str]) -> list[list[str]]:
        return [list(flag) for flag in flags if flag[0] not in options]

    if cell not in cells:
        # A cell refuses another minor version of its framework, and only a search can lift that.
        framework = next(f"{name}=={pins[name]}" for name in executor.framework if name in pins)
        options = replace(command, flags=flags).rerun_options(executor.job.check.name, runner.name, runner.location)
        return command.line("supported", executor.spec.cell.name, *options, "--package", framework)
    if stack.base == NOTHING:
        where = "local"  # as that is where the environment is made
        flags = [*without(["--python", "--image"]), ["--python", _FOLDER]]
        index = ["--default-index", url] if (url := executor.context.settings.package_index) else []
        before = [
            shlex.join(["uv", "venv", "--no-project", "--clear", "--python", stack.python, _FOLDER]),
            shlex.join(["uv", "pip", "install", "--python", _FOLDER, *index, *stack.requirements]),
        ]
    else:
        if stack.image:
            flags = [*without(["--python", "--image"]), ["--image", stack.image]]
        flags += [["--with", requirement] for requirement in stack.requirements]
    line = replace(command, flags=flags).rerun(cell, executor.job.check.name, where, runner.location)
    return " && ".join([*before, line])


def clashes(executor: TrialExecutor, stack: Stack) -> Iterator[str]:
    """A sentence for each of the user's lists that rules out what the command installs."""
    pins = dict(stack.pins)
    for with_package in executor.snapshot.with_packages:
        listed = [line for line in with_package.requirements if line != with_package.label]  # a flag is replaced
        for line in (*listed, *with_package.constraints):
            version = pins.get(indexed_name_in(line) or "")
            if version and not Requirement(line).specifier.contains(version, prereleases=True):
                yield f"To reproduce it, first take `{line}` out of {with_package.origin}."
