"""The command that runs a check on one stack, outside any search."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterator
from dataclasses import replace

from packaging.requirements import Requirement

from dlmatrix.matrix.analysis.search.outcome import NOTHING, Stack
from dlmatrix.runners.executor.search.bench import Bench
from dlmatrix.runners.executor.search.requirements import name_in

_FOLDER = "bisect-env"


def reproduction(bench: Bench, stack: Stack, cells: Collection[str]) -> str:
    """`cells` are the names that the noxfile has."""
    runner, pins = bench.runner, dict(stack.pins)
    flags = [flag for flag in runner.command.flags if not (flag[0] == "--with" and name_in(flag[1]) in pins)]
    cell, before = bench.spec_for(stack).cell.name, []

    def without(options: Collection[str]) -> list[list[str]]:
        return [list(flag) for flag in flags if flag[0] not in options]

    if cell not in cells:
        # A cell refuses another minor version of its framework, and only a search can lift that.
        framework = next(f"{name}=={pins[name]}" for name in bench.framework if name in pins)
        options = replace(runner.command, flags=flags).rerun_options(bench.job.check.name, runner.name)
        return runner.command.line(
            f"{runner.command.prefix}supported", bench.spec.cell.name, *options, "--package", framework
        )
    if stack.base == NOTHING:
        flags = [*without(["--python", "--image"]), ["--python", _FOLDER]]
        index = ["--default-index", runner.settings.package_index] if runner.settings.package_index else []
        before = [
            shlex.join(["uv", "venv", "--no-project", "--clear", "--python", bench.python_series, _FOLDER]),
            shlex.join(["uv", "pip", "install", "--python", _FOLDER, *index, *stack.requirements]),
        ]
    else:
        if stack.image:
            flags = [*without(["--python", "--image"]), ["--image", stack.image]]
        flags += [["--with", requirement] for requirement in stack.requirements]
    line = replace(runner.command, flags=flags).rerun(cell, bench.job.check.name, runner.name)
    return " && ".join([*before, line])


def clashes(bench: Bench, stack: Stack) -> Iterator[str]:
    """A sentence for each of the user's lists that rules out what the command installs."""
    pins = dict(stack.pins)
    for addition in bench.snapshot.additions:
        for line in (*addition.listed, *addition.constraints):
            version = pins.get(name_in(line) or "")
            if version and not Requirement(line).specifier.contains(version, prereleases=True):
                yield f"To reproduce it, first take `{line}` out of {addition.origin}."
