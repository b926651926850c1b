"""Whether the output of an image that was started tells of a failure, or only of an error that it got over."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Sequence

from dlmatrix.runners.runtimes import shell_script
from dlmatrix.runners.runtimes.queries import NOT_NEEDED
from dlmatrix.runners.runtimes.start_output import (
    CANNOT_WRITE,
    CODE_FROM_INPUT,
    CRASH,
    INLINE_CODE,
    ITS_CAUSES,
    LAST_WORDS_LINES,
    NEVER_RAN,
    NO_INTERPRETER,
    NOT_STARTED,
    TRACEBACK,
    any_of,
    complaint_in,
    is_an_error,
    last_words,
    lines_of,
)

_ITEM = r"\b(record|row|sample|line|file|batch|item|entry|message)\b"
_CAUGHT = any_of(
    "falling back|optional|retrying|trying again|will (retry|try again)|from scratch|starting a?fresh|using .* instead",
    r"\bre-?(build|comput|creat|generat)ing\b",
    r"^(?!.*\b(finished|completed?|done|succe\w+|shut\w*)\b).*(continuing|going on)",  # but not to the next step
    rf"(skipping|ignoring|dropping) (\w+ ){{0,2}}{_ITEM}",
    rf"{_ITEM}.{{0,30}}\b((skipp|ignor|dropp)(ing|ed))( it)?\b(?! \w+\b(?!=))",
    r"\bwarning\b.*(not (available|installed)|without|disabled|turned off)",
    r"\b(attempt|retry)\b.*\bsucce|\bsucce.*\b(attempt|retr)",
    r"; not expected\)",  # supervisord, which then tries again
)
# A job that logs a bad row and goes on has no fault of its image's. These errors are of the code or of the machine.
_NOT_OF_THE_DATA = re.compile(
    r"[\w.]*(Import|NotFound|Permission|OS|Attribute|Name|Type|Runtime|Syntax|Memory|Connect\w*|URL|Operational)Error"
)
_OF_ONE_RECORD = any_of(
    r"\b(record|row|sample|entry)\b|\b[1-9]\d* (?!errors|failures|seconds|attempts|\w*tries)\w{3,}s\b"
)
# As in a handler's `logging.exception("apex is unavailable")`, above the error of that very module.
_ABSENT_OPTION = any_of(r"\b(\w+)( is)? (unavailable|not available|not installed).*\n.*No module named '\1'")
# A traceback that nothing has caught begins in the main program.
_FROM_THE_TOP = re.compile(r':\n +File "(?!.*-packages/.*<module>).*", line \d+, in (<module>|_run_module_as_main)\n')
_FROM_A_FUNCTION = re.compile(r':\n +File ".*", line \d+, in [a-z]\w*\n')
_LOG_RECORD = re.compile(r"\b(DEBUG|INFO|WARN(ING)?)\b")
_IS_NO_FAILURE = re.compile(r"\bWARN(ING)?\b|(?i:^(?!.*fail).*\bskipp(ing|ed)\b)")
_ABSENT_MODULE = re.compile(r"(?:Import|ModuleNotFound)Error: .*?(\w+)\W*$")
_TESTS_PASSED = re.compile(r"\n(Ran \d+ tests? in \S+\s+OK\b|Test passed\.)")  # unittest's words, and doctest's
_DOES_NOT_COMPILE = any_of(r"\^\n(Syntax|Indentation|Tab)Error: ")  # a main program's has no traceback
_NO_MAIN_PROGRAM = r"^\S*python[\d.]*: (can't (open|find)|No module named|Error while finding)|^\S*sh: 0: can\S+ open"
# The last is what dash makes of bash's `[ a == a ]`. With no word before the operator, a variable was only unset.
_BAD_SCRIPT = r"^\S+: (line )?\d+: (syntax error|.*bad substitution|warning: here-doc|\[: [^-=!\s]\S*: unexpected op)"
# The shell drops a command whose words it cannot expand, even under `set -e`.
_BAD_EXPANSION = r"^\S+: (line )?\d+: .*(\(error token is|arithmetic expression: |bad array subscript|unbound variable)"
# No program goes on after these.
_HAS_DIED = any_of(
    CRASH.pattern,
    _NO_MAIN_PROGRAM,
    NO_INTERPRETER,
    _BAD_SCRIPT,
    _BAD_EXPANSION,
)
# A library that only looks for a program does so through `sh -c`, which has no script's name to give.
_FROM_A_SCRIPT = re.compile(r"(?!(\S*/)?(ba|da)?sh: )\S+: (line )?(?P<line>\d+): ")
_SAYS_ABSENT = any_of(r"\b(no|not|without|missing|absent|unavailable|skipp\w+)\b|n't\b")
_IS_NOT_CALM = any_of(r"error|fail|fatal|abort|exiting|required|please")
_IS_FATAL = re.compile(r"\b(CRITICAL|FATAL)\b.*(?i:error|fail)")
_FIGURE = re.compile(r"\S+: [-+]?(\d[\d.e+-]* ?%?|\d+\.[\d.e+-]+ ?%? ?[(,|].*)")  # as in "MeanSquaredError: 0.02"
_ATTEMPT = any_of(r"\b(?:attempt|try) (\d+) ?(?:/|of) ?(\d+)")
_IS_EXPECTED = any_of(r"\bas expected\b")
_NO_MAIN_MODULE = re.compile(r"\S*python[\d.]*: (?:No module named |Error while finding module .*?')([\w.]+)")
_TRIES_AGAIN = any_of("retry|restart")
_FAILED_IMPORT = re.compile(r"^(?:Import|ModuleNotFound)Error: .*", re.MULTILINE)
_NO_PROGRAM_FOR_PYTHON = re.compile(r"\[Errno \d+\] [\w ]+: b?'(\S*/bin/(?!nvidia-)[^/']+)'")  # as a supervisor logs it
_TIMES_IN_A_LOOP = 3


def without_tracebacks_of(words: Sequence[str], output: str) -> str:
    """Drops the tracebacks that begin in a script that these words name, with the errors that led to them."""
    for script in (posixpath.basename(word) for word in words if word.endswith((".py", INLINE_CODE, CODE_FROM_INPUT))):
        traceback = rf'{re.escape(TRACEBACK)}:\n +File "([^"]*/)?{re.escape(script)}", .*\n( .*\n)*.*'
        output = re.sub(ITS_CAUSES + traceback, "", output)
    return output


def without_tolerated_steps(scripts: Sequence[str], output: str) -> str:
    """Drops the errors of the steps that a script lets fail, unless it tries one over and over."""
    if not scripts or _loops_in_vain(output):
        return output
    kept = []
    for line in output.split("\n"):
        named = CANNOT_WRITE.match(line) or _NO_MAIN_MODULE.match(line)
        programs = [named.group(1)] if named else _programs_not_started(line)
        place = _FROM_A_SCRIPT.match(line)
        is_tolerated = programs and shell_script.tolerates(scripts, programs[0], place and int(place["line"]))
        if not is_tolerated or programs == ["[["]:  # which was to be a test, and dash lacks
            kept.append(line)
    return "\n".join(kept)


def shows_a_failure(output: str, has_ended: bool, is_one_program: bool, is_healthy: bool) -> bool:
    """Whether the output tells of a failure that the exit code does not, as when a script goes on after a crash.

    Once the program has ended, any traceback counts. A server that is still up may have logged one that it caught.
    """
    if _HAS_DIED.search(output) or NEVER_RAN.search(output) or _loops_in_vain(output):
        return True
    if _skips_a_step(output, has_ended):
        return True  # as with `pyhton train.py; echo done`
    if TRACEBACK in output:
        if _goes_on_after_its_traceback(output, is_one_program, is_healthy):
            return False
        if has_ended or _FROM_THE_TOP.match(output.rpartition(TRACEBACK)[2]):
            return True
    elif _DOES_NOT_COMPILE.search(output):
        return True
    if is_healthy and not has_ended:
        return False  # its last error may be its answer to a HEALTHCHECK that came too early
    last_line = _last_line(output)
    is_printed_by_a_handler = last_line.startswith("No module named")  # Python's own has its name in front
    is_a_result = _FIGURE.fullmatch(last_line) or (last_line.isidentifier() and TRACEBACK not in output)
    is_a_result = is_a_result or any(map(_IS_EXPECTED.search, lines_of(output)[-2:]))
    ends_on_an_error = is_an_error(last_line) and not (is_printed_by_a_handler or is_a_result)
    return ends_on_an_error or bool(_IS_FATAL.search(last_line) or complaint_in(output))


def _goes_on_after_its_traceback(output: str, is_one_program: bool, is_healthy: bool) -> bool:
    """Whether the last traceback is of an error that was caught, and that the program makes light of."""
    before, _, traceback = output.rpartition(TRACEBACK)
    introduction = "".join(lines_of(before)[-1:])
    error, *after = last_words(output)
    next_line = "".join(after[:1])
    if _CAUGHT.search(next_line) or _TESTS_PASSED.search(traceback):
        return True
    attempt = _ATTEMPT.search(introduction)
    if after and attempt and int(attempt[1]) < int(attempt[2]):  # and the next one has left no traceback
        return True
    if error.startswith("BrokenPipeError") and not is_one_program:  # as before `| head`
        return True
    if after and (_ABSENT_OPTION.search(f"{introduction}\n{error}") or _is_a_probe(traceback, error, is_healthy)):
        return True
    # "No GPU, falling back to the CPU" may just as well be the last line before a crash that a shell hides.
    absent = _ABSENT_MODULE.match(error)
    is_about_the_error = absent and re.search(rf"\b{absent.group(1)}\b", introduction)
    is_logged = _FROM_A_FUNCTION.match(traceback) or _LOG_RECORD.search(next_line)
    is_of_a_record = (
        after and not _NOT_OF_THE_DATA.match(error) and _OF_ONE_RECORD.search(f"{introduction} {after[-1]}")
    )
    if is_one_program and is_of_a_record:
        return True
    if not (is_one_program or is_about_the_error or is_logged):
        return False
    return bool(_CAUGHT.search(introduction) or ((after or is_logged) and _IS_NO_FAILURE.search(introduction)))


def _is_a_probe(traceback: str, error: str, is_healthy: bool) -> bool:
    """Scripts ask with `python -c` whether a module is installed, or whether a server is up yet."""
    frames = re.findall(r'File "(.*)", line', traceback)
    is_one_import = frames == [INLINE_CODE] and error.startswith("ModuleNotFoundError")
    return is_one_import or ((is_healthy or frames[:1] == [INLINE_CODE]) and "Connection refused" in error)


def _programs_not_started(output: str) -> list[str]:
    """Those of the image. The host brings NVIDIA's."""
    return [name for name in map("".join, NOT_STARTED.findall(output)) if not name.startswith("nvidia-")]


def _skips_a_step(output: str, has_ended: bool) -> bool:
    """Whether a program did not start or could not write, and the script that called it made nothing of that."""
    lines = lines_of(output)
    for number, line in enumerate(lines):
        is_at_the_end = has_ended and number >= len(lines) - LAST_WORDS_LINES
        programs = _programs_not_started(line) if _FROM_A_SCRIPT.match(line) or is_at_the_end else []
        has_failed = CANNOT_WRITE.match(line) or not NOT_NEEDED.issuperset(programs)
        if has_failed and not _does_without(programs, lines[number + 1 : number + LAST_WORDS_LINES]):
            return True
    return False


def _does_without(programs: list[str], next_lines: list[str]) -> bool:
    """Whether a script says that it goes on, or speaks calmly of the program, as in "no conda here"."""
    names = {posixpath.basename(program) for program in programs}
    calm = [line for line in next_lines if not (_IS_NOT_CALM.search(line) or is_an_error(line))]
    has_noticed = any(_SAYS_ABSENT.search(line) and names & set(re.findall(r"[\w-]+", line)) for line in calm)
    return has_noticed or any(map(_CAUGHT.search, next_lines))


def _loops_in_vain(output: str) -> bool:
    """A loop that waits for a program to succeed never ends if the image lacks that, or one of its modules."""
    failures = [*_programs_not_started(output), *_NO_PROGRAM_FOR_PYTHON.findall(output)]
    if _TRIES_AGAIN.search(output):
        failures += _FAILED_IMPORT.findall(output)
    return any(times >= _TIMES_IN_A_LOOP for times in Counter(failures).values())


def _last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2].strip()
