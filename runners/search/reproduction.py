"""The line that shows a cell's failure outside any search. None is given that has not been seen to."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from dlmatrix.matrix.analysis.search.bisection import Answer
from dlmatrix.matrix.analysis.search.outcome import NOTHING, THE_CELL, Outcome, Stack, is_installed
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.results.result import Status
from dlmatrix.runners.config.command_line import CommandLine, Flags
from dlmatrix.runners.config.parsers import split_extras
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.packages.index import Unresolvable
from dlmatrix.runners.packages.mirror import MIRROR
from dlmatrix.runners.packages.requirements import indexed_name_in
from dlmatrix.runners.packages.resolver_input import without
from dlmatrix.runners.search.by_hand import install, install_lines
from dlmatrix.runners.search.cell_stacks import CellStacks
from dlmatrix.runners.search.cell_trials import CellTrials
from dlmatrix.runners.support.files import write_out

_FOLDER = "bisect-env"
_LISTS = ("--with-requirements", "--group")

Candidate = tuple[str, Stack]  # a line, and what stands for it among the trials


@dataclass
class Reproductions:
    """Writes lines, each with a way to run it from the very options that it has."""

    executor: CellTrials
    builder: CellStacks
    cells: Collection[str]  # the names that the noxfile has
    read_settings: Callable[[Sequence[str]], Settings]  # as a command with these arguments would
    folder: Path  # where the user typed the command
    scratch: Path

    def candidates(self, answer: Answer) -> Iterator[Candidate]:
        """The shortest first."""
        stack, executor = answer.failing, self.executor
        assert stack
        if answer.commits:
            yield self._on_top(replace(stack, chosen=frozenset(), commit=""), {})
            if stack.base == THE_CELL and stack.commit:
                ends = "--good", answer.commits[0], "--bad", answer.commits[1]
                yield self._command.line("bisect", executor.spec.cell.name, *self._options(self._flags), *ends), stack
            return
        if stack.base != NOTHING:
            yield self._on_top(stack, stack.pins)
            return
        pins = {change.name: change.after for change in answer.culprits if change.after}
        if pins and all(map(is_installed, pins)) and pins.keys().isdisjoint(executor.framework):
            yield self._on_top(Stack(THE_CELL), pins)
        spec = executor.spec_for(stack, executor.spec)
        if spec.cell.name not in self.cells:
            # A cell refuses another minor version of its framework, and only a search can lift that.
            yield from self._by_supported(stack)
        elif executor.runner.name == "local":
            yield self._in_an_environment(stack, spec, with_own=not all(map(is_installed, pins)))
        else:
            yield self._on_top(Stack(THE_CELL), {**stack.pins, **pins})

    def _on_top(self, stack: Stack, pins: Mapping[str, str]) -> Candidate:
        """The cell or the stack's image, with these versions on top."""
        executor, flags = self.executor, self._flags
        pins = {name: version for name, version in pins.items() if name not in executor.framework}
        if stack.image:
            flags = [*_without(flags, ["--python", "--image"]), ["--image", stack.image]]
        if pins:
            flags = self._installing(flags, pins, spells_out_lists=self._is_ruled_out(pins))
            flags = [*flags, *(["--with", f"{name}=={version}"] for name, version in pins.items())]
        options = self._options(flags)
        line = self._command.line(executor.spec.cell.name, *options)
        if not (pins or stack.commit) and stack.base != NOTHING:
            return line, stack  # whose trial has just these options
        return line, executor.stack_for(line, lambda: self._run(executor.spec, options))

    def _in_an_environment(self, stack: Stack, spec: CellSpec, with_own: bool) -> Candidate:
        """uv builds the whole stack, and the check runs in that. `with_own` if the project's build may fail."""
        executor, index = self.executor, self.builder.pythons.index_for(stack.python)
        flags = self._installing(_without(self._flags, ["--python", "--image"]), stack.pins, spells_out_lists=True)
        own = [self._typed(one.path) for one in executor.with_packages if one.path and with_own]
        listed = [word for line in self.builder.resolver_input.options for word in line.split()]

        def lines(folder: str) -> tuple[list[str], list[str]]:
            before = install_lines(stack, folder, index, listed, ["--no-deps", *own] if own else [])
            return before, self._options([*flags, ["--python", folder]])

        def run() -> Outcome:
            with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
                before, options = lines(f"{folder}/{_FOLDER}")
                # A build leaves files where it ran.
                write_out(
                    {name: file for one in executor.with_packages for name, file in one.files.items()}, Path(folder)
                )
                where = Path(folder, f"{MIRROR}{self.folder.resolve()}")
                where.mkdir(parents=True, exist_ok=True)
                log = executor.journal.folder / "reproduce.log"
                return install(before, where, index, executor.context, log) or self._run(spec, options)

        before, options = lines(_FOLDER)
        line = " && ".join([*before, self._command.line(spec.cell.name, *options)])
        return line, executor.stack_for(line, run)

    def _by_supported(self, stack: Stack) -> Iterator[Candidate]:
        name = next(name for name in self.executor.framework if name in stack.pins)
        options = [*self._options(self._flags), "--package", f"{name}=={stack.pins[name]}"]
        with suppress(Unresolvable):
            tried = self.builder.at_releases({name: stack.pins[name]})
            yield self._command.line("supported", self.executor.spec.cell.name, *options), tried

    def _installing(self, flags: Flags, pins: Mapping[str, str], spells_out_lists: bool) -> Flags:
        """The flags with all else that goes on top. One --with would hide those of the noxfile, so each is named."""
        settings = self.executor.context.settings
        given = [self._typed(one) if isinstance(one, Path) else one for one in settings.with_]
        if spells_out_lists:
            flags, given = _without(flags, _LISTS), []
            for one in without(self.executor.with_packages, pins):
                given += [self._typed(one.path) + one.extras] if one.path else one.requirements
        kept = [line for line in given if indexed_name_in(line) not in pins and not line.startswith("-")]
        return [*_without(flags, ["--with"]), *(["--with", line] for line in kept)]

    def _is_ruled_out(self, pins: Mapping[str, str]) -> bool:
        """Whether one of the user's lists forbids one of these versions."""
        for with_package in self.executor.with_packages:
            listed = [line for line in with_package.requirements if line != with_package.label]  # a flag is replaced
            for line in (*listed, *with_package.constraints):
                version = pins.get(indexed_name_in(line) or "")
                if version and not Requirement(line.partition(" --")[0]).specifier.contains(version, prereleases=True):
                    return True
        return False

    def _run(self, spec: CellSpec, options: Sequence[str]) -> Outcome:
        try:
            return self.executor.run_as_typed(spec, self.read_settings(options))
        except UsageError as why:
            return Outcome(Status.SKIPPED, str(why))

    def _options(self, flags: Flags) -> list[str]:
        runner = self.executor.runner
        return replace(self._command, flags=flags).rerun_options(self.executor.check, runner.name, runner.location)

    def _typed(self, path: Path) -> str:
        location, extras = split_extras(str(path))
        relative = os.path.relpath(location, self.folder)
        return (relative if relative.startswith(".") else f"./{relative}") + extras

    @property
    def _command(self) -> CommandLine:
        return replace(self.executor.context.command, from_variables=())

    @property
    def _flags(self) -> Flags:
        return self.executor.context.command.all_flags


def _without(flags: Flags, options: Collection[str]) -> Flags:
    return [flag for flag in flags if flag[0] not in options]
