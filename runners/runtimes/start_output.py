"""Reading the output of an image that was started: its errors, its usage and its last words."""

from __future__ import annotations

import re

from dlmatrix.matrix.results.text import ESCAPE_CODE


def any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE | re.MULTILINE)


TRACEBACK = "Traceback (most recent call last)"
INLINE_CODE = "<string>"  # the file that a traceback gives for `python -c`
CODE_FROM_INPUT = "<stdin>"  # and for a here-document
_QUOTED_TRACEBACK = re.compile(re.escape(TRACEBACK) + r':\\n(\\.|[^"\\])*')  # in a record of JSON or logfmt
ITS_CAUSES = rf"({re.escape(TRACEBACK)}:\n( .*\n)*.*\n\n(During handling|The above exception).*\n\n)*"
_MAIN_FRAME = re.compile(r"^.*\.py\b.*\d.*<module>", re.MULTILINE)  # in any layout
_IGNORED_BY_PYTHON = re.compile(rf"^Exception ignored.*\n{re.escape(TRACEBACK)}:\n( .*\n)*.*", re.MULTILINE)
_INTERRUPTED = re.compile(rf"{ITS_CAUSES}{re.escape(TRACEBACK)}:\n( .*\n)*KeyboardInterrupt")  # as by `kill -INT`
_PYTHON_ERROR = re.compile(r"[\w.]*(Error|Exception): |(\w+\.){2,}[A-Z]\w+: |[\w.]+Error:?$")
_BEFORE_AN_ERROR = re.compile(r".*[\]|]:? +(builtins\.)?(?=[\w.]*(Error|Exception): )|builtins\.")  # a log's, a rank's
NO_INTERPRETER = r": (cannot execute: required file not found|bad interpreter: No such file)"  # in bash's words
# Scripts try these in case the host or the user has them.
_OFTEN_CLOSED = r"/proc|/sys|/dev|\S*(?:\.env|/\.\w*(?:rc|profile)|/profile\.d/\S+):"
_CANNOT_OPEN = (
    "No such file|Permission denied|Directory nonexistent|(?:Is|Not) a directory|Read-only file system"
    "|ambiguous redirect|.*Exec format error"
)
_CANNOT_EXECUTE = "(?:Permission denied|No such file|command not found)"
_A_SHELL_SAYS = r"(?:\S+: (?:line )?\d+|\S*sh): "
# Each way in which a shell, a wrapper or the loader says that a program did not start. The group is its name.
NOT_STARTED = any_of(
    r"^(?:.*sh: .*|\S+: (?:line )?\d+): (\S+): (?:command )?not found$",
    # A command does not start either if the shell cannot open its input or its output.
    rf"^{_A_SHELL_SAYS}(?:cannot \w+ |cd: )?(?!{_OFTEN_CLOSED})(\S+): (?:{_CANNOT_OPEN})",
    rf"^{_A_SHELL_SAYS}cd: can't cd to (\S+)",
    rf"^\S*(?:env|nice|xargs|sudo|find(?!: \W?/)): \W?(\S+?)\W?: {_CANNOT_EXECUTE}",
    rf"^\S+: (?:failed to|cannot|unable to) (?:run|exec)\w* (?:command )?\W?(\S+?)\W?: {_CANNOT_EXECUTE}",
    rf"^\S+: [^\w/]?(/\S*bin/\S+?)\W?: {_CANNOT_EXECUTE}",
    r"^(\S+): (?:error while loading shared libraries|symbol lookup error|\S+ version \S+ not found)",
)
_CANNOT_LOAD = any_of(
    "can't open file", "No module named", "Error loading ASGI app", NOT_STARTED.pattern, NO_INTERPRETER
)
NOTICE = any_of(r"\b(\w*warning|warn|info)\b", "falling back", "continuing", r"\busing (the )?(cpu|default)")
CRASH = any_of(
    r"^(\S+: line \d+: +\d+ )?(Segmentation fault|Illegal instruction|Bus error|Floating point exception)",
    r"^(\S+: line \d+: +\d+ Aborted|Aborted( \(core dumped\))?$)",
    r"^Fatal Python error: ",
)
# As of `main()` where `asyncio.run(main())` was meant. Libraries leave coroutines of their own as they shut down.
NEVER_RAN = any_of(r"^(?!\S*/lib/python)\S+\.py:\d+: RuntimeWarning: coroutine '\S+' was never awaited")
# Unlike a file that is missing, this does not depend on what a user mounts.
CANNOT_WRITE = re.compile(
    rf"(mkdir|cp|mv|ln|touch|install|sed|tar|gzip|tee): (?!.*({_OFTEN_CLOSED})).*: (Permission denied|Read-only file)"
)
LAST_WORDS_LINES = 3

# A launcher gives its own account of a child's failure, after the child's last words.
_OF_A_LAUNCHER = any_of("ChildFailedError", "HaltServer", "CalledProcessError", "Worker failed to boot")
# When their workers cannot start, uvicorn and supervisord go on running, and hypercorn exits with 0.
_WORKER_HAS_DIED = any_of(
    rf"^(Process \S+|Exception in thread .*):\n{re.escape(TRACEBACK)}",
    r"Task exception was never retrieved\nfuture: .*exception=(?!\w*(Connect|Pipe|Timeout|Incomplete))\w+Error\(",
    r"Child process \[\d+\] died",
    r"Error loading ASGI app|Application startup failed",
    r"gave up: \S+ entered FATAL state",
    r"(\(exit status \d+; not expected\)(?s:.*?)){3}",
)

USAGE = any_of(r"^\W*usage:")
_SYNOPSIS = any_of(r"^\W*usage: \S+( -m \S+)? [\[{<]")
# Of a program's arguments. Its help may have the same words, but is indented.
_COMPLAINT = any_of(
    r"^(\S[^:\n]{0,60}:? )?error:|─ Error ─",
    r"^(\S+: )?(unknown|unrecognized|invalid|illegal) (option|flag|(sub)?command|argument|mode|task)\b[^\w\n]+\w",
    r"^\S.{0,60}( not recognized|: invalid option)$|^argument expected for",
)


def plain(output: str) -> str:
    """The output with ordinary ends of lines, and with Python's errors as Python itself would print them."""
    output = ESCAPE_CODE.sub("", output)
    lines = output.replace("\r\n", "\n").replace("\r", "\\r").split("\n")  # a script from Windows leaves \r in names
    for number, line in enumerate(lines):
        if found := _QUOTED_TRACEBACK.search(line):
            traceback = found.group().replace("\\n", "\n").replace('\\"', '"')
            lines[number] = f"{line[: found.start()]}{line[found.end() :]}\n{traceback}"
        elif (prefix := _BEFORE_AN_ERROR.match(line)) and not NOTICE.search(prefix.group()):
            lines[number] = line[prefix.end() :]
    output = _IGNORED_BY_PYTHON.sub("", "\n".join(lines))
    return _with_a_heading(_INTERRUPTED.sub("", output) if "KeyboardInterrupt" in output else output)


def _with_a_heading(output: str) -> str:
    """Libraries that dress up a traceback, such as stackprinter, may leave out its first line."""
    frame = _MAIN_FRAME.search(output)
    if TRACEBACK in output or not frame or not any(map(_PYTHON_ERROR.match, lines_of(output[frame.end() :]))):
        return output
    return f"{output[: frame.start()]}{TRACEBACK}:\n{output[frame.start() :]}"


def shows_usage(output: str) -> bool:
    return bool(USAGE.search(output)) or "SYNOPSIS" in output  # which is Fire's word


def shows_only_usage(output: str) -> bool:
    """Whether a program has ended on its help, as one does that was given no subcommand."""
    synopsis = _SYNOPSIS.search(output)
    if not synopsis:
        return False
    rest = output[synopsis.start() :].strip()
    return "--help" in rest or all(line.startswith(" ") for line in rest.splitlines()[1:] if line)


def has_dead_workers(output: str) -> bool:
    return bool(_WORKER_HAS_DIED.search(output))


def last_words(output: str) -> list[str]:
    """The lines that say why the program failed: its last error and what follows, or else its last few lines."""
    if complaint := complaint_in(output):
        return complaint
    lines = lines_of(output)
    errors = [number for number, line in enumerate(lines) if is_an_error(line)]
    if not errors:
        return lines[-LAST_WORDS_LINES:]
    if _OF_A_LAUNCHER.search(output) or has_dead_workers(output):
        return [lines[errors[-1]]]
    return lines[errors[-1] :]


def complaint_in(output: str) -> list[str]:
    """What a program says is wrong with its arguments. The help around that could have any words."""
    found = _COMPLAINT.search(output)
    if not (found and USAGE.search(output)) or TRACEBACK in output:
        return []
    complaint = USAGE.split(output[found.start() :])[0]
    return lines_of(complaint)[:LAST_WORDS_LINES]


def lines_of(output: str) -> list[str]:
    """The lines that have words, without the boxes that some programs draw around them."""
    lines = (line.strip(" \t\r│╭╮╰╯─") for line in output.split("\n"))
    return [line for line in lines if re.search(r"\w", line)]


def is_an_error(line: str) -> bool:
    if _OF_A_LAUNCHER.search(line):
        return False
    if _PYTHON_ERROR.match(line) or CRASH.match(line) or CANNOT_WRITE.match(line) or NEVER_RAN.match(line):
        return True
    return bool(_CANNOT_LOAD.search(line) and not NOTICE.search(line))
