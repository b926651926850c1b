"""Finding an exit code that a script or an entrypoint hides, as `python check.py; echo done` does."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from dlmatrix.runners.images.engine import StoredImage
from dlmatrix.runners.runtimes.entrypoint import is_a_bare_interpreter, python_in
from dlmatrix.runners.runtimes.trial import Trial

# As `harness/stop_on_error.sh` prints them.
_STEP = re.compile(r"^\+dlmatrix (?!tee\b)(?:\w+=\S* )*(\S+)(.*)\n", re.MULTILINE)
_ONLY_ASKS = re.compile(r"^\S+ -c |\bpip[\d.]* show ")  # what is installed
_WHAT_IT_RUNS = re.compile(r" -m [\w.]+| \S+\.py\b")
_REPORT = """exec 2>&1; "$@" || printf '\\ndlmatrix exit code: %s\\n' $?"""
_REPORTED = re.compile(r"\ndlmatrix exit code: (\d+)\n")
_LAST_LINE = "\ndlmatrix programs:"


def reporting_its_code(command: Sequence[str]) -> list[str]:
    """The command, such that its output ends in its exit code if it fails."""
    return ["sh", "-c", _REPORT, "sh", *command]


def with_hidden_code(trial: Trial, reported: Trial) -> Trial:
    """The trial that tells more, of a command whose entrypoint does not hand on its exit code."""
    found = _REPORTED.search(reported.output)
    if not found:
        return trial
    ending = replace(reported.ending, code=int(found[1]), why="exited")
    return Trial(ending, reported.output[: found.start()])


def may_have_one(image: StoredImage) -> bool:
    """Whether the default command may be a script of several steps."""
    if not image.command or python_in(image.command) or is_a_bare_interpreter(image):
        return False
    program, *arguments = image.command
    is_inline = program.endswith("sh") and arguments[:1] == ["-c"]
    return not is_inline or bool(re.search(r"[;|\n]", "".join(arguments[1:2])))


def with_failed_step(trial: Trial, traced: Trial) -> Trial:
    """The trial that tells more. Only a Python program counts, as `grep`, `rm` and their like often fail harmlessly."""
    output, has_ended, programs = traced.output.rpartition(_LAST_LINE)
    steps = list(_STEP.finditer(output))
    if traced.ending.succeeded or not (has_ended and steps):
        return trial
    program, arguments = steps[-1].groups()
    if program not in programs.split() or _ONLY_ASKS.search(program + arguments):
        return trial
    name = program + "".join(_WHAT_IT_RUNS.findall(arguments)[:1])  # and no other argument, which may be a secret
    own_output = re.sub(r"(?m)^\+dlmatrix .*\n", "", output[steps[-1].end() :])
    return replace(traced, output=own_output, failed_step=name)
