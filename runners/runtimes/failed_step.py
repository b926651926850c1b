"""Finding an exit code that a script or an entrypoint hides, as `python check.py; echo done` does."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dlmatrix.runners.images.engine import StoredImage
from dlmatrix.runners.runtimes import shell_script
from dlmatrix.runners.runtimes.entrypoint import is_a_bare_interpreter, python_in
from dlmatrix.runners.runtimes.start_failure import NOT_NEEDED, TRACEBACK
from dlmatrix.runners.runtimes.trial import Trial

_ONLY_ASKS = re.compile(r"\S+ (-\w )*(-c|-V|--version)\b|.*\bpip[\d.]* (show|list|freeze)\b")  # what is installed
_ANSWERS_NO = re.compile("ModuleNotFoundError|Connection refused")  # to `python -c`, which asks for either
_WHAT_IT_RUNS = re.compile(r"^\.?/\S+|(?<!\S)(?:-m [\w.]+|[^-\s]\S*\.py\b)")
_KILLED = 128 + 9
_REFUSED = "its scripts' steps could not be traced, as this host forbids ptrace. One of them may have failed unseen."


@dataclass(eq=False)
class _Program:
    """As `harness/trace_programs.py` records it."""

    number: int  # in the order of their starts
    caller: _Program | None
    replaces_caller: bool  # by `exec`
    words: list[str]
    is_command: bool
    is_root: bool
    script: str | None  # if it is a shell
    code: int | None = None  # unless it was still running, or was told to end
    output: str = ""  # its errors, if it has failed
    is_silent: bool = False  # it is known to have printed nothing

    @property
    def has_failed(self) -> bool:
        return self.code not in (None, 0, _KILLED)

    @property
    def is_a_python_step(self) -> bool:
        return bool(python_in(self.words)) and not _ONLY_ASKS.match(" ".join(self.words))

    @property
    def is_a_chore(self) -> bool:
        """Whether it only starts other programs, or is one such as `cat` or a bare `python`."""
        is_bare = bool(python_in(self.words)) and len(self.words) == 1
        return self.script is not None or is_bare or self.name == "env" or bool(shell_script.CHORE.fullmatch(self.name))

    @property
    def name(self) -> str:
        """With no argument but what Python runs, as any other may be a secret."""
        program, *arguments = self.words
        target = "".join(_WHAT_IT_RUNS.findall(" ".join(arguments))[:1]) if self.is_a_python_step else ""
        return f"{posixpath.basename(program)} {target}".strip()


def may_have_one(image: StoredImage) -> bool:
    """Whether the image may start a script of several steps."""
    words = [*image.entrypoint, *image.command]
    if not image.entrypoint and (python_in(words) or is_a_bare_interpreter(image)):
        return False
    is_inline = words[0].endswith("sh") and words[1:2] == ["-c"]
    return not (is_inline and re.fullmatch(r"(exec )?python[^;&|\n(`]*", "".join(words[2:3])))


def wrapper(tracer: str, folder: str, command: Sequence[str], exports: str = "") -> str:
    """A shell's script that runs its arguments under the tracer. `exports` sets the entrypoint's variables."""
    path = "".join(re.findall(r"(?m)^export PATH=.*\n", exports)[:1])  # which may be the only way to a Python
    arguments = shlex.join(["-I", "-S", tracer, folder, str(len(command))])
    return f'python=$({path}command -v python3 || command -v python) && exec "$python" {arguments} "$@"'


def with_failed_step(trial: Trial, traced: Trial, trace: str) -> Trial:
    """The trial that tells more: the plain one, or that of a program whose failure nothing has handled."""
    events = [json.loads(line) for line in trace.split("\n")[:-1]]
    if {"refused": True} in events:
        return replace(trial, doubt=trial.doubt or _REFUSED)
    programs = _programs_in(events)
    # Tracing has changed its course if the whole has failed, or if sudo has been denied its rights.
    if not traced.has_gone_on or any(one.name in ("sudo", "su") and not one.is_root for one in programs):
        return trial
    failed = [program for program in programs if program.has_failed]
    retried = [program for program in failed if _has_worked_later(program, programs, bool(trial.listens))]
    trial = replace(trial, retried=[program.name.split()[-1] for program in retried])
    for program in failed if trial.has_worked else []:
        if program not in retried and not _is_handled(program, programs):
            ending = replace(traced.ending, code=program.code or 0, why="exited")
            return Trial(ending, program.output, failed_step="" if program.is_command else program.name)
    return _with_its_work(trial, programs)


def _with_its_work(trial: Trial, programs: Sequence[_Program]) -> Trial:
    """Adds what `compare` holds against the last release: whether work was done, by whom, and whether it printed."""
    work = [program for program in programs if not program.is_a_chore]
    if work and programs[0].is_root and trial.is_root is None:
        trial = replace(trial, is_root=work[-1].is_root)
    steps = [program for program in work if program.is_a_python_step]
    has_silent_steps = bool(steps) and all(step.is_silent for step in steps)
    return replace(trial, has_only_chores=bool(programs) and not work, has_silent_steps=has_silent_steps)


def _programs_in(events: Sequence[dict[str, Any]]) -> list[_Program]:
    programs: dict[int, _Program] = {}
    for event in events:
        number = event["number"]
        if "code" in event:
            program = programs[number]
            program.code, program.output, program.is_silent = event["code"], event["output"], event["is_silent"]
        else:
            programs[number] = _Program(**{**event, "caller": programs.get(event["caller"])})
    return list(programs.values())


def _has_worked_later(failed: _Program, programs: Sequence[_Program], listens: bool) -> bool:
    """Whether it was tried until it worked. An attempt with other arguments is one only behind a guard."""
    if " " not in failed.name and not failed.is_command:  # two here-documents are both `python`
        return False
    attempts = [program for program in programs[failed.number :] if _task_of(program) == _task_of(failed)]
    working = [program for program in attempts if program.code == 0 or (program.code is None and listens)]
    if any(program.words == failed.words for program in working):
        return True
    return bool(working) and working == attempts[-1:] and any(_guards_of(failed))


def _task_of(program: _Program) -> list[str]:
    """Its name, and any subcommand such as `migrate`."""
    return [program.name, *filter(str.isalpha, program.words[2:3])]


def _is_handled(failed: _Program, programs: Sequence[_Program]) -> bool:
    """A guard such as `|| true` counts only beside other work. Without any, it hides the failure of the job itself."""
    guards = set(_guards_of(failed))
    if guards & {"unknown", "by exit code"}:
        return True
    has_later_work = any(_is_other_work(one, failed) for one in programs[failed.number :])
    has_any_work = has_later_work or any(one.is_a_python_step and _is_other_work(one, failed) for one in programs)
    if failed.is_a_python_step or failed.is_command:
        return ("on failure" in guards and has_any_work) or ("on success" in guards and has_later_work)
    return any(guards) or _is_harmless(failed, has_any_work)


def _is_harmless(failed: _Program, has_other_work: bool) -> bool:
    """`python -c` may only answer a question with no. `grep`, `rm` and their like often fail, and nothing is lost."""
    if python_in(failed.words):
        return TRACEBACK not in failed.output or bool(_ANSWERS_NO.search(failed.output))
    is_a_shell = failed.script is not None  # whose own steps are judged
    return has_other_work or is_a_shell or bool(NOT_NEEDED.fullmatch(failed.name)) or not failed.output.strip()


def _guards_of(program: _Program) -> Iterator[str | None]:
    """One for each script on the way up to the image's CMD, whose failure no entrypoint may hide."""
    while (caller := program.caller) and not program.is_command:
        hands_it_on = program.replaces_caller or caller.has_failed
        if caller.script is not None and not hands_it_on:
            yield shell_script.guard_of(caller.script, program.words)
        elif not (hands_it_on or _is_a_wrapper(caller, program)):
            yield "unknown"  # what a program makes of its own children is its business
        program = caller


def _is_a_wrapper(caller: _Program, program: _Program) -> bool:
    """Whether it was given the program to run, as `timeout` and `find -exec` are."""
    given = set(map(posixpath.basename, caller.words[1:]))
    return not (given.isdisjoint(map(posixpath.basename, program.words[:2])) or caller.is_a_python_step)


def _is_other_work(program: _Program, failed: _Program) -> bool:
    is_a_chore = program.is_a_chore and program.script != "" and not program.is_command  # a bare shell is for a user
    is_related = failed in _callers_of(program) or program in _callers_of(failed)
    # A wrapper that is started for another attempt ends in the same words.
    return not (is_a_chore or is_related or program.has_failed or program.words[-1:] == failed.words[-1:])


def _callers_of(program: _Program) -> Iterator[_Program]:
    while program.caller:
        program = program.caller
        yield program
