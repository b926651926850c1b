"""Finding an exit code that a script or an entrypoint hides, as `python check.py; echo done` does."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dlmatrix.runners.images.engine import StoredImage
from dlmatrix.runners.runtimes import python_script, shell_script
from dlmatrix.runners.runtimes.image_command import is_a_bare_interpreter, python_in
from dlmatrix.runners.runtimes.queries import NOT_NEEDED, only_describes
from dlmatrix.runners.runtimes.start_output import CODE_FROM_INPUT, INLINE_CODE, TRACEBACK
from dlmatrix.runners.runtimes.trace import Program, programs_in, was_refused
from dlmatrix.runners.runtimes.trial import Trial

_ANSWERS_NO = re.compile("ModuleNotFoundError|Connection refused")  # to `python -c`, which asks for either
_ASSERTS_A_DEVICE = re.compile(r"\bassert .*(is_available|device_count|list_physical_devices)")
_TEST_LACKS_A_WORD = re.compile(r"(?m)^\S+: (line )?\d+: \[: \S+: (unary operator expected|unexpected operator)")
_REFUSED = "its scripts' steps could not be traced, as this host forbids ptrace. One of them may have failed unseen."


def may_have_one(image: StoredImage) -> bool:
    """Whether the image may start a script of several steps."""
    is_a_module = image.command[1:2] == ("-m",) and python_in(image.command)
    return bool(image.entrypoint) or not (is_a_module or is_a_bare_interpreter(image))


def with_failed_step(trial: Trial, traced: Trial, trace: str) -> Trial:
    """The trial that tells more: the plain one, or that of a program whose failure nothing has handled."""
    if was_refused(trace):
        return replace(trial, doubt=trial.doubt or _REFUSED)
    programs = programs_in(trace)
    # Tracing has changed its course if the whole has failed, or if sudo has been denied its rights.
    if not traced.has_gone_on or any(one.name in ("sudo", "su") and not one.is_root for one in programs):
        return trial
    failed = [program for program in programs if program.has_failed]
    retried = [program for program in failed if _has_worked_later(program, programs, bool(trial.listens))]
    probes = [program for program in failed if _is_a_guarded_question(program, programs)]
    trial = replace(trial, excused=list(map(_main_file_of, [*retried, *probes])))
    for program in failed if trial.has_worked else []:
        if program not in retried and not _is_handled(program, programs):
            ending = replace(traced.ending, code=program.code or 0, why="exited")
            return Trial(ending, program.output, failed_step="" if program.is_command else program.name)
    for program in programs if trial.has_worked else []:
        if worker := _ignored_worker_of(program, failed):
            code, output = worker
            return Trial(replace(traced.ending, code=code, why="exited"), output, failed_step="multiprocessing.Process")
    if trial.ending.succeeded:
        trial = replace(trial, flaw=trial.flaw or _unfinished_work(programs, trial.output))
    if trial.is_serving and not trial.listens:
        trial = _with_its_wait(trial, programs)
    return _with_its_work(trial, programs)


def _ignored_worker_of(program: Program, failed: Sequence[Program]) -> tuple[int, str] | None:
    """Its exit code and its errors, whether multiprocessing has forked it or spawned it."""
    if not python_script.ignores_its_workers(program.source):
        return None
    spawned = [one for one in failed if one.caller is program and "--multiprocessing-fork" in one.words]
    return (spawned[0].code or 0, spawned[0].output) if spawned else program.failed_fork


def _unfinished_work(programs: Sequence[Program], output: str) -> str:
    """The end of a sentence, if a script that has ended well has not seen its work through."""
    if early := next(filter(_ends_its_script_early, programs), None):
        return f"its script has `exec` before `{early.name}`, so the steps after that never run."
    if job := _left_in_the_background(programs):
        return f"`{job.name}` is still in the background, and so is killed. Have the script `wait`."
    # Beside work, or before a shell for the user, such a test is only of an option that is off.
    has_a_result = any(_is_work(one) or _is_a_bare_interpreter(one) for one in programs)
    if programs and not has_a_result and (failed_test := _TEST_LACKS_A_WORD.search(output)):
        return f"it does no work, as a test in its script has met an unset variable: {failed_test.group()}."
    return ""


def _ends_its_script_early(program: Program) -> bool:
    if not (program.is_a_python_step and program.replaces_caller and program.caller and program.caller.script):
        return False
    return shell_script.has_work_after_exec(program.caller.script, program.words)


def _left_in_the_background(programs: Sequence[Program]) -> Program | None:
    """A job with no other work beside it. With some, it is a helper of that work, as TensorBoard is."""
    for program in programs:
        if program.is_left and program.is_a_python_step and not program.is_a_bare_python:
            beside = [one for one in programs if one.last_started >= program.number and not one.is_left]
            if not any(_is_for_the_user(one) or _is_work(one) for one in beside if one not in program.callers):
                return program
    return None


def _is_for_the_user(program: Program) -> bool:
    """The image's CMD, or a bare shell or Python, which under `docker run -it` would stay."""
    return program.is_command or _is_a_bare_interpreter(program)


def _is_a_bare_interpreter(program: Program) -> bool:
    return program.script == "" or program.is_a_bare_python


def _is_work(program: Program) -> bool:
    return not (program.is_a_chore or only_describes(program.words))


def _with_its_wait(trial: Trial, programs: Sequence[Program]) -> Trial:
    """`until nc -z db 5432 2>/dev/null; do sleep 1; done` stays up as a server does, and never ends without nc."""
    sleep = next((program for program in reversed(programs) if program.name == "sleep"), None)
    if not (sleep and sleep.caller and sleep.caller.script):
        return trial
    awaited = set(map(posixpath.basename, shell_script.awaited_by(sleep.caller.script, sleep.words)))
    is_at_work = any(not one.is_a_chore and one.code is None for one in programs[: sleep.number])
    if len(awaited) != 1 or is_at_work or any(one.is_command for one in programs[sleep.number :]):
        return trial
    [name] = awaited
    attempts = [one for one in programs if name in map(posixpath.basename, one.words[:2])]
    if not attempts:
        return replace(trial, flaw=f"its script waits for ever for `{name}`, which does not start. Install that.")
    if any(attempt.code == 0 for attempt in attempts):
        return trial
    return replace(trial, doubt=f"its script still waits for `{name}` to succeed, so what follows was not tried.")


def _with_its_work(trial: Trial, programs: Sequence[Program]) -> Trial:
    """Adds what `compare` holds against the last release: whether work was done, by whom, and whether it printed."""
    work = list(filter(_is_work, programs))
    replaced = [program.caller for program in programs if program.replaces_caller]  # as setpriv is
    last_work = [program for program in work if program not in replaced][-1:]
    if last_work and programs[0].is_root and trial.is_root is None:
        trial = replace(trial, is_root=last_work[0].is_root)
    steps = [program for program in work if program.is_a_python_step]
    has_silent_steps = bool(steps) and all(step.is_silent for step in steps)
    starts_nothing = bool(programs) and all(one.script is not None and not one.is_command for one in programs)
    has_only_chores = bool(programs) and not work
    return replace(
        trial, has_only_chores=has_only_chores, starts_nothing=starts_nothing, has_silent_steps=has_silent_steps
    )


def _is_a_guarded_question(failed: Program, programs: Sequence[Program]) -> bool:
    """Whether it only asks before the work, as in `if python -c "assert torch.cuda.is_available()"`."""
    only_asks = "\nAssertionError" in failed.output and (failed.is_inline or _ASSERTS_A_DEVICE.search(failed.output))
    if failed.reads_its_code:
        only_asks = "\nAssertionError" in failed.output or _ANSWERS_NO.search(failed.output)
    return bool(only_asks) and _has_later_work(failed, programs) and _is_handled(failed, programs)


def _main_file_of(program: Program) -> str:
    """As its tracebacks name it."""
    if program.reads_its_code:
        return CODE_FROM_INPUT
    return INLINE_CODE if program.is_inline else program.name.split()[-1]


def _has_worked_later(failed: Program, programs: Sequence[Program], listens: bool) -> bool:
    """Whether it was tried until it worked. An attempt with other arguments is one only behind a guard."""
    if " " not in failed.name and not failed.is_command:  # two here-documents are both `python`
        return False
    attempts = [program for program in programs[failed.number :] if _task_of(program) == _task_of(failed)]
    working = [program for program in attempts if program.code == 0 or (program.code is None and listens)]
    if any(program.words == failed.words for program in working):
        return True
    return bool(working) and working == attempts[-1:] and any(_guards_of(failed))


def _task_of(program: Program) -> list[str]:
    """Its name, and any subcommand such as `migrate`."""
    return [program.name, *filter(str.isalpha, program.words[2:3])]


def _is_handled(failed: Program, programs: Sequence[Program]) -> bool:
    """A guard such as `|| true` counts only beside other work. Without any, it hides the failure of the job itself."""
    guards = set(_guards_of(failed))
    if guards & {"unknown", "expected"}:
        return True
    has_later_work = _has_later_work(failed, programs)
    has_any_work = has_later_work or any(one.is_a_python_step and _is_other_work(one, failed) for one in programs)
    if failed.is_a_python_step or failed.is_command:
        # Before `&& python job.py`, a silent failure is the answer to a question, and one with a complaint is none.
        is_an_answer = "on success" in guards or ("skips work" in guards and not failed.output.strip())
        return ("on failure" in guards and has_any_work) or (is_an_answer and has_later_work)
    return any(guards) or _is_harmless(failed, has_any_work)


def _is_harmless(failed: Program, has_other_work: bool) -> bool:
    """`python -c` may only answer a question with no. `grep`, `rm` and their like often fail, and nothing is lost."""
    if python_in(failed.words):
        return TRACEBACK not in failed.output or bool(_ANSWERS_NO.search(failed.output))
    is_a_shell = failed.script is not None  # whose own steps are judged
    return has_other_work or is_a_shell or failed.name in NOT_NEEDED or not failed.output.strip()


def _guards_of(failed: Program) -> Iterator[str | None]:
    """One for each script on the way up to the image's CMD, whose failure no entrypoint may hide."""
    program = failed
    while (caller := program.caller) and not program.is_command:
        hands_it_on = program.replaces_caller or caller.has_failed
        if caller.script is not None and not hands_it_on:
            yield shell_script.guard_of(caller.script, program.words)
        elif not (hands_it_on or _is_a_wrapper(caller, program) or _is_ignored_by(caller, failed)):
            yield "unknown"  # what a program makes of its own children is its business
        program = caller


def _is_a_wrapper(caller: Program, program: Program) -> bool:
    """Whether it was given the program to run, as `timeout` and `find -exec` are."""
    given = set(map(posixpath.basename, caller.words[1:]))
    return not (given.isdisjoint(map(posixpath.basename, program.words[:2])) or caller.is_a_python_step)


def _is_ignored_by(caller: Program, failed: Program) -> bool:
    return failed.is_a_python_step and python_script.ignores(caller.source, failed.name.split()[-1])


def _has_later_work(failed: Program, programs: Sequence[Program]) -> bool:
    return any(_is_other_work(one, failed) for one in programs[failed.number :])


def _is_other_work(program: Program, failed: Program) -> bool:
    is_a_chore = program.is_a_chore and not _is_for_the_user(program)
    is_related = failed in program.callers or program in failed.callers
    # A wrapper that is started for another attempt ends in the same words.
    return not (is_a_chore or is_related or program.has_failed or program.words[-1:] == failed.words[-1:])
