"""The programs that one start of an image has run, as `harness/trace_programs.py` records them."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dlmatrix.runners.runtimes import shell_syntax
from dlmatrix.runners.runtimes.image_command import ONLY_STARTS_OTHERS, python_in
from dlmatrix.runners.runtimes.queries import asks_what_is_installed

_HAS_INLINE_CODE = re.compile(r"(-\w )*-c ")
_WHAT_IT_RUNS = re.compile(r"^\.?/\S+|(?<!\S)(?:-m [\w.]+|[^-\s]\S*\.py\b)")
_KILLED = 128 + 9


@dataclass(eq=False)
class Program:
    """One `exec`, and how its process ended."""

    number: int  # in the order of their starts
    caller: Program | None
    replaces_caller: bool  # by `exec`
    words: list[str]
    is_command: bool
    is_root: bool
    script: str | None  # if it is a shell
    source: str  # if it is a Python program that starts others
    code: int | None = None  # unless it was still running, or was told to end
    output: str = ""  # its errors, if it has failed
    is_silent: bool = False  # it is known to have printed nothing
    failed_fork: tuple[int, str] | None = None  # the exit code and the errors of a worker that it has forked
    last_started: int = 0  # the number of the newest program at its end
    is_left: bool = False  # it was running when the container ended

    @property
    def has_failed(self) -> bool:
        return self.code not in (None, 0, _KILLED)

    @property
    def is_inline(self) -> bool:
        """Whether it is `python -c`, with which scripts ask their questions."""
        return bool(python_in(self.words) and _HAS_INLINE_CODE.match(" ".join(self.words[1:])))

    @property
    def reads_its_code(self) -> bool:
        """Whether it is a Python that is given a here-document or a pipe."""
        return bool(python_in(self.words)) and self.words[1:2] in ([], ["-"])

    @property
    def is_a_python_step(self) -> bool:
        return bool(python_in(self.words)) and not (self.is_inline or asks_what_is_installed(self.words))

    @property
    def is_a_bare_python(self) -> bool:
        return bool(python_in(self.words)) and len(self.words) == 1

    @property
    def is_a_chore(self) -> bool:
        """Whether it only starts other programs, or is one such as `cat` or a bare `python`."""
        only_starts_others = self.script is not None or self.name in ONLY_STARTS_OTHERS
        return only_starts_others or self.is_a_bare_python or bool(shell_syntax.CHORE.fullmatch(self.name))

    @property
    def callers(self) -> Iterator[Program]:
        if self.caller:
            yield self.caller
            yield from self.caller.callers

    @property
    def name(self) -> str:
        """With no argument but what Python runs, as any other may be a secret."""
        program, *arguments = self.words
        target = "".join(_WHAT_IT_RUNS.findall(" ".join(arguments))[:1]) if self.is_a_python_step else ""
        return f"{posixpath.basename(program)} {target}".strip()


def wrapper(tracer: str, folder: str, command: Sequence[str], exports: str = "") -> str:
    """A shell's script that runs its arguments under the tracer. `exports` sets the entrypoint's variables."""
    path = "".join(re.findall(r"(?m)^export PATH=.*\n", exports)[:1])  # which may be the only way to a Python
    arguments = shlex.join(["-I", "-S", tracer, folder, str(len(command))])
    return f'python=$({path}command -v python3 || command -v python) && exec "$python" {arguments} "$@"'


def was_refused(trace: str) -> bool:
    return trace.startswith('{"refused"')


def programs_in(trace: str) -> list[Program]:
    programs: dict[int, Program] = {}
    for event in map(json.loads, trace.split("\n")[:-1]):
        number = event["number"]
        if "code" in event:
            program = programs[number]
            program.code, program.output, program.is_silent = event["code"], event["output"], event["is_silent"]
            program.last_started = len(programs)
        elif "forks_code" in event:
            programs[number].failed_fork = event["forks_code"], event["output"]
        elif "is_left" in event:
            programs[number].is_left = True
        else:
            programs[number] = Program(**{**event, "caller": programs.get(event["caller"])})
    return list(programs.values())
