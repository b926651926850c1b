"""Running the user's own command on one stack after another: on this machine, in a copy of the project."""

from __future__ import annotations

import io
import os
import re
import shlex
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from dlmatrix.container_tests.harness.cache import Cache
from dlmatrix.container_tests.harness.distributions import installed_in
from dlmatrix.matrix.analysis.search.bisection import Answer
from dlmatrix.matrix.analysis.search.faults import as_a_check, cases_run, faults_of
from dlmatrix.matrix.analysis.search.outcome import COLLECTION, NOTHING, Fault, Outcome, Stack
from dlmatrix.matrix.results.result import Status
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.config.parsers import split_extras
from dlmatrix.runners.config.project import Project, settings_above
from dlmatrix.runners.hosts.base import DISK_FULL, disk_is_full, explain
from dlmatrix.runners.hosts.local import run_process
from dlmatrix.runners.packages.mirror import MIRROR, Mirror
from dlmatrix.runners.packages.requirement_lines import as_lines
from dlmatrix.runners.packages.requirements import indexed_name_in
from dlmatrix.runners.packages.with_packages import read_with_packages
from dlmatrix.runners.search.build_tools import BuildTools
from dlmatrix.runners.search.by_hand import install, install_lines
from dlmatrix.runners.search.project_lines import ProjectLines
from dlmatrix.runners.search.pythons import Pythons
from dlmatrix.runners.search.trials import TrialExecutor, unless_replaced
from dlmatrix.runners.support import logfile
from dlmatrix.runners.support.cache_dir import cache_folder
from dlmatrix.runners.support.errors import Cancelled, NoVerdict
from dlmatrix.runners.support.files import FileStore, digest_of, files_under, write_out
from dlmatrix.runners.support.git import without_a_repository

_FOLDER = ".bisect-env"  # with a dot, so that no test runner or linter looks into it
_MOST_SECONDS = 3600
_LOG_BYTES = 4 * 2**20  # that are read for failures
_STARTING_SECONDS = 3  # that a suite may take before its first case, and that no choice of cases saves
_NOT_FOR_TWO_COMMITS = ("--good", "--bad", "--format", "--output")
_TIME_BETWEEN_PRUNINGS = 30  # as a multiple of what one takes
_NOT_STARTED = (126, 127)
_SEVERAL_COMMANDS = re.compile(r"[;&|\n]")
# What the line leaves running would hold its output open, and outlive the search.
_THEN_END_THE_REST = 'sh -c "$1" 2>&1; code=$?; trap "" TERM; kill -TERM 0; exit $code'


@dataclass
class OwnPackages:
    """What is learned of the packages that are installed as the user gave them, and not as pins."""

    tools: BuildTools | None = None  # which may have built wheels of the folders
    libraries: Sequence[str] = ()  # requirements that `supported` is about
    need_more: bool = False  # than the pins, such as a package from a URL


class CommandTrials(TrialExecutor):
    """In each trial uv builds an environment, and the command runs in that."""

    def __init__(self, context: Context, store: FileStore, scratch: Path, pythons: Pythons) -> None:
        settings, root = context.settings, context.root
        self.cell, self.check = None, str(settings.command)
        self.pythons = pythons
        self.own = OwnPackages()
        with_packages = as_lines(read_with_packages(settings, root, store), root, settings.results, store)
        project = Mirror(root, settings.results, store)
        project.add(root)
        self._files = {f"{MIRROR}{path}": store.add(path) for path in settings_above(root)} | project.files
        for with_package in with_packages:
            self._files |= with_package.files
            context.redactor.add_urls(" ".join([*with_package.requirements, *with_package.texts]))
        self._scratch = scratch
        self._next_pruning = 0.0
        super().__init__(context, with_packages, [self.check, str(root), digest_of(self._files)])

    def lines(self, answer: Answer) -> Iterator[tuple[str, Stack]]:
        """Lines to paste in the project's folder that may show the failure, each with the stack that it stands for."""
        assert answer.failing
        stack = replace(answer.failing, commit="")
        if not self._wheels:
            yield self._line(stack), stack  # whose trial is just that
        elif self.own.tools:
            dated = Stack.of({**self.own.tools.for_wheels(self.pythons.index_for(stack.python)), **stack.packages})
            for one in (stack, dated):
                yield self._line(one), self.stack_for(self._line(one), partial(self._try_with, {}, one, None))
        if answer.commits and answer.commits[1]:
            flags = [flag for flag in self.context.command.all_flags if flag[0] not in _NOT_FOR_TWO_COMMITS]
            words = ["=".join(flag) for flag in flags]
            ends = "--good", answer.commits[0], "--bad", answer.commits[1]
            yield self.context.command.line("bisect", *words, *ends), answer.failing

    @property
    def _wheels(self) -> Mapping[Path, Path]:
        return self.own.tools.wheels if self.own.tools else {}

    def _line(self, stack: Stack) -> str:
        return " && ".join([*self._install_lines(stack, self.context.root, {}), f"( {self._command_line()} )"])

    def _try(self, stack: Stack, case: str | None) -> Outcome:
        return self._try_with(self._wheels, stack, case)

    def _try_with(self, wheels: Mapping[Path, Path], stack: Stack, case: str | None) -> Outcome:
        logs = Path(tempfile.mkdtemp(prefix=f"{self.runs + self.recalled + 1:02}-", dir=self.journal.folder))
        try:
            with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
                root = self._copy(stack.commit, Path(folder))
                lines, index = self._install_lines(stack, root, wheels), self.pythons.index_for(stack.python)
                if failure := install(lines, root, index, self.context, logs / "install.log"):
                    return failure
                found = installed_in((root / _FOLDER).glob("lib/*/site-packages"))
                outcome = self._judged(root, case, logs / "output.log")
        except OSError as error:
            raise NoVerdict(f"This machine could not go on: {error}.") from None
        finally:
            self._keep_the_cache_in_bounds()
        return unless_replaced(replace(outcome, packages={name: found[name].version for name in found}), stack.pins)

    def _keep_the_cache_in_bounds(self) -> None:
        """Measuring a large cache takes seconds, so after quick trials, which have added little, it is put off."""
        started = time.monotonic()
        if started >= self._next_pruning:
            Cache(cache_folder("")).prune(self.context.settings.most_cache_bytes)
            self._next_pruning = started + _TIME_BETWEEN_PRUNINGS * (time.monotonic() - started)

    def _copy(self, commit: str, folder: Path) -> Path:
        """Puts each file at its own path below the folder, and gives the project's root there."""
        files, top = self._files, self.checkout.top
        if commit:
            self.checkout.write(commit, folder / f"{MIRROR}{top}")
            files = {name: file for name, file in files.items() if not name.startswith(f"{MIRROR}{top}/")}
        else:
            self.checkout.write_history(folder / f"{MIRROR}{top}")
        write_out(files, folder)
        root = folder / f"{MIRROR}{self.context.root}"
        root.mkdir(parents=True, exist_ok=True)
        return root

    def _install_lines(self, stack: Stack, root: Path, wheels: Mapping[Path, Path]) -> list[str]:
        index = self.pythons.index_for(stack.python)
        if stack.base != NOTHING:
            return install_lines(stack, _FOLDER, index, (), list(self._as_given(root)))
        listed = [line for with_package in self.with_packages for line in with_package.requirements]
        options = [word for line in listed if re.match(r"-(?!e|-editable)", line) for word in shlex.split(line)]
        given = [one for one in self.with_packages if not (self.own.tools and one.path in self.own.tools.left_out)]
        # The index has all the others, and they are among the pins.
        own = [str(wheels.get(one.path) or self._typed(one.path)) + one.extras for one in given if one.path]
        for line in listed:
            line = re.sub(r"^(-e|--editable)[ =]*", "", line)
            if not (line.startswith("-") or indexed_name_in(line)):
                own.append(line)
        own += self.own.libraries
        if own and self.freed and not self.own.need_more:
            own.insert(0, "--no-deps")
        return install_lines(stack, _FOLDER, index, options, list(dict.fromkeys(own)))

    def _as_given(self, root: Path) -> Iterator[str]:
        """What the options install, as far as a copy of the project has it. Another commit may have less."""
        settings = self.context.settings
        for given in settings.with_:
            if isinstance(given, str):
                yield given
                continue
            location, extras = split_extras(str(given))
            path = root / self._typed(Path(location))
            if path.is_file() or Project(path).is_installable:
                yield self._typed(Path(location)) + extras
        for path in settings.with_requirements:
            if (root / self._typed(path)).is_file():
                yield from ("--requirements", self._typed(path))
        for name in settings.group:
            if name in Project(root).table("dependency-groups"):
                yield from ("--group", name)

    def _typed(self, path: Path) -> str:
        """A path as it is typed at the project's root."""
        relative = os.path.relpath(path, self.context.root)
        return relative if relative.startswith(".") else f"./{relative}"

    def _command_line(self) -> str:
        # Or it would run in the project's usual environment.
        for_uv = f"export UV_PROJECT_ENVIRONMENT={_FOLDER} UV_NO_SYNC=1 && " * bool(
            re.search(r"\buv run\b", self.check)
        )
        # After a `;` or an `&`, the rest of the user's line would not be in the environment.
        is_plain = not (_SEVERAL_COMMANDS.search(self.check) or "#" in self.check)
        return f". {_FOLDER}/bin/activate && {for_uv}{self.check if is_plain else shlex.join(['sh', '-c', self.check])}"

    def _judged(self, root: Path, case: str | None, log: Path) -> Outcome:
        started = time.monotonic()
        code = self._run(root, case, log)
        seconds, output = time.monotonic() - started, logfile.tail(log, _LOG_BYTES).replace(f"{root}/", "")
        if code == 0:
            return Outcome(Status.PASSED, log=str(log))
        if code is None:
            reason = f"timed out after {_MOST_SECONDS} s"
            return Outcome(Status.FAILED, reason, (Fault(None, reason, reason),), log=str(log))
        if code in _NOT_STARTED:
            reason = f"The command did not start: {explain(output)} If a package brings it, add that with --with."
            return Outcome(Status.ERROR, reason, log=str(log))
        if disk_is_full(output):
            return Outcome(Status.ERROR, DISK_FULL, log=str(log))
        names = [str(path.relative_to(root)) for path in files_under(root)]
        check = as_a_check(output, code)
        faults = tuple(faults_of(check, output, ProjectLines(names, lambda name: (root / name).read_bytes()).place_of))
        outcome = Outcome(Status.FAILED, faults[0].error, faults, log=str(log))
        if _SEVERAL_COMMANDS.search(self.check):  # of which a later one may not have run
            return outcome
        can_run_alone = "pytest" in self.check and faults[0].case not in (None, COLLECTION)
        spare_seconds = seconds - _STARTING_SECONDS if can_run_alone else 0
        return replace(outcome, cases_run=cases_run(output, check), spare_seconds=spare_seconds)

    def _run(self, root: Path, case: str | None, log: Path) -> int | None:
        """The command's exit code, or None if it ran out of time."""
        context, environ = self.context, without_a_repository()
        if case:
            function = case.partition("[")[0].rpartition(".")[2]
            environ["PYTEST_ADDOPTS"] = f"{environ.get('PYTEST_ADDOPTS', '')} -k {shlex.quote(function)}"
        line = f"cd {shlex.quote(str(root))} && {self._command_line()}"
        with (
            logfile.LogFile(log, context.redactor, context.settings.max_log * 2**20) as file,
            context.progress.echo("command", context.settings.live) as echo,
            context.cancel.child() as cancel,
        ):

            def take(data: bytes) -> None:
                file.write(data)
                echo(data)

            timer = threading.Timer(_MOST_SECONDS, cancel.set)
            timer.start()
            try:
                return run_process(
                    ["sh", "-c", _THEN_END_THE_REST, "sh", line], io.BytesIO(), take, take, cancel, environ
                )
            except Cancelled:
                context.cancel.check()
                return None
            finally:
                timer.cancel()
