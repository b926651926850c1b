"""Reading the output of an image that did not start.

Programs break in more ways than can be listed. So this lists only the ways in which they ask for something that a user
or a host gives them, and any other failure is the image's fault.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from dlmatrix.matrix.results.text import ESCAPE_CODE


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE | re.MULTILINE)


_TRACEBACK = "Traceback (most recent call last)"
_QUOTED_TRACEBACK = re.compile(re.escape(_TRACEBACK) + r':\\n(\\.|[^"\\])*')  # in a record of JSON or logfmt
_MAIN_FRAME = re.compile(r"^.*\.py\b.*\d.*<module>", re.MULTILINE)  # in any layout
_IGNORED_BY_PYTHON = re.compile(rf"^Exception ignored.*\n{re.escape(_TRACEBACK)}:\n( .*\n)*.*", re.MULTILINE)
_PYTHON_ERROR = re.compile(r"[\w.]*(Error|Exception): |(\w+\.){2,}[A-Z]\w+: |[\w.]+Error:?$")
_BEFORE_AN_ERROR = re.compile(r".*[\]|]:? +(builtins\.)?(?=[\w.]*(Error|Exception): )|builtins\.")  # a log's, a rank's
_NO_INTERPRETER = r": (cannot execute: required file not found|bad interpreter: No such file)"  # in bash's words
_CANNOT_LOAD = _any_of(
    "can't open file", "No module named", "Error loading ASGI app", r"sh: .*: (command )?not found$", _NO_INTERPRETER
)
_NOTICE = _any_of(r"\b(\w*warning|warn|info)\b", "falling back", "continuing", r"\busing (the )?(cpu|default)")
_ITEM = r"\b(record|row|sample|line|file|batch|item|entry|message)\b"
_CAUGHT = _any_of(
    "falling back|continuing|going on|optional|retrying",
    rf"(skipping|ignoring) (\w+ ){{0,2}}{_ITEM}|{_ITEM}.{{0,30}}\b(skipp(ing|ed)|ignor(ing|ed))( it)?\b(?! \w+\b(?!=))",
    r"\bwarning\b.*(not (available|installed)|without)",
    r"; not expected\)",  # supervisord, which then tries again
)
# As in a handler's `logging.exception("apex is unavailable")`, above the error of that very module.
_ABSENT_OPTION = _any_of(r"\b(\w+)( is)? (unavailable|not available|not installed).*\n.*No module named '\1'")
# A traceback that nothing has caught begins in the main program.
_FROM_THE_TOP = re.compile(r':\n +File "(?!.*-packages/.*<module>).*", line \d+, in (<module>|_run_module_as_main)\n')
_DOES_NOT_COMPILE = _any_of(r"\^\n(Syntax|Indentation|Tab)Error: ")  # a main program's has no traceback
_CRASH = _any_of(
    r"^(\S+: line \d+: +\d+ )?(Segmentation fault|Illegal instruction|Bus error|Floating point exception)",
    r"^(\S+: line \d+: +\d+ Aborted|Aborted( \(core dumped\))?$)",
    r"^Fatal Python error: ",
)
_NO_MAIN_PROGRAM = r"^\S*python[\d.]*: (can't (open|find)|No module named|Error while finding)|^\S*sh: 0: can\S+ open"
# No program goes on after these.
_HAS_DIED = _any_of(
    _CRASH.pattern,
    _NO_MAIN_PROGRAM,
    _NO_INTERPRETER,
)
# The host brings NVIDIA's programs.
_NO_PROGRAM = re.compile(r"^.*sh: .*: (?!nvidia-)(\S+): (?:command )?not found$", re.MULTILINE)
# Outside a loop, scripts call these only to describe the machine, or to dress their output.
_NOT_NEEDED = re.compile(r"\S+-smi|nvcc|ls\w+|git|hostname|free|which|tput|clear")
_TIMES_IN_A_LOOP = 3
_LAST_WORDS_LINES = 3

# A launcher gives its own account of a child's failure, after the child's last words.
_OF_A_LAUNCHER = _any_of("ChildFailedError", "HaltServer", "CalledProcessError", "Worker failed to boot")
# When their workers cannot start, uvicorn and supervisord go on running, and hypercorn exits with 0.
_WORKER_HAS_DIED = _any_of(
    rf"^Process \S+:\n{re.escape(_TRACEBACK)}",  # multiprocessing's
    r"Child process \[\d+\] died",
    r"Error loading ASGI app|Application startup failed",
    r"gave up: \S+ entered FATAL state",
    r"(\(exit status \d+; not expected\)(?s:.*?)){3}",
)

GPU = "a GPU"
_VARIABLE = r"(?-i:\b(?!LD_|PYTHON|PATH\b)[A-Z][A-Z\d_]{2,}\b)"
_SURELY_A_VARIABLE = rf"(?=[A-Z\d]+_){_VARIABLE}"  # one word in capitals is as often a label or a unit
ARGUMENTS = "arguments"
_OF_DATA = r"\.(pth?|ckpt|safetensors|bin|onnx|gguf|h5|np[yz]|pkl|jsonl?|ya?ml|toml|csv|txt|parquet|jpg|png|wav)\b"
_PATH = rf"((?<![\w/:])/\w|['\"][\w.]+/\w|{_OF_DATA})"
# Only words for a file that is not there. One that is "not valid", or that a program "cannot parse", is the image's.
_LACK = (
    r"(\b(no|missing|empty|error opening|failed to open)\b"
    r"|(not|n't|unable to) (be )?(found|find|locate|exist|open|access|stat|there|present|mounted|load .{0,30} for)\b"
    r"|(not|n't) an? (existing|file|dir|folder|valid (file|dir|folder|path)\w*\W*$))"
)
_REQUESTS = {
    GPU: _any_of(
        r"libcuda\.so|libnvidia-|NVML|(cuda|nvidia) driver|failed to infer device type",
        r"\b(no|needs?|requires?)( an?| nvidia| cuda(-capable)?)* gpu|no cuda(-capable)? device",
        r"(cuda|gpu)s? (is |are )?(not available|unavailable|required)|cuda\.is_available\(\) is False",
    ),
    "a variable": _any_of(
        rf"(KeyError:|\bset|export|resolve variable) \W{{0,2}}{_VARIABLE}",
        rf"{_VARIABLE}\W? .{{0,30}}(not set|unset|required|must be (set|given|provided|specified)|unbound variable)",
        rf"(missing(\w*Error:)?|\bno) \W?{_SURELY_A_VARIABLE}",
        rf"{_SURELY_A_VARIABLE}\W? (is |was )?(missing|not defined|not found|must be defined)",
        r"env(ironment)? ?var(iable)?s?\b(?! \W?(LD_|PYTHON|HYDRA_))",
        r"validation errors? for",  # pydantic's
        r"Missing mandatory value",  # Hydra's
        r"TypeError: ((int|float)\(\)|.*PathLike|str expected).*NoneType",  # of what os.getenv gave
        r"URL object, got None",  # SQLAlchemy's, likewise
    ),
    ARGUMENTS: _any_of(
        r"(are|is) required(:|$)|required (argument|flag|option)|must have a value|Missing (argument|option|command)",
        r"is mandatory|requires an argument|(not enough|too few) arguments",
    ),
    "a service or a login": _any_of(
        r"connection ?(refused|error)|(could not|couldn't|cannot|can't|failed to) connect|connect(ing|ion) to",
        r"network is unreachable|name resolution|name or service not known|could not (resolve|translate) host",
        r"no ?(servers|brokers) ?available",
        r"credentials|specify a region|api.key|\blog ?in\b|unauthorized",
    ),
    "a file": _any_of(
        "FileNotFoundError|no such file",
        # What is missing "in config.yaml" shows that the file is there.
        rf"^(?!.*\bin (file )?\S*{_OF_DATA}).*({_LACK}.{{0,50}}{_PATH}|{_PATH}\S* .{{0,20}}{_LACK})",
        r"\b(mount|provide|specify) .{0,30}(model|file|path|dir|folder|data|checkpoint|volume|weights|config)",
        r"\bno (model|checkpoint|data(set)?|input|config(uration)?)s?\b|unable to open database file",
        r"\b(model|checkpoint|dataset|weights)\b( \S+){0,3} (not found|does not exist|missing)(?! (in|keys?|col\w+)\b)",
        r"but got num_samples=0",  # torch's words for a folder with no data
        r"no tests ran",  # pytest's
        r"repo id must",  # Hugging Face's words for a folder that is not there
    ),
    "a terminal": _any_of(r"^EOFError|not a (tty|terminal)|: Aborted!$"),  # the last is how Click ends a prompt
}
# A line about the image's code or its system asks for nothing, whatever words it has: "File does not exist: app.py".
_ABOUT_CODE = _any_of(
    r"^[\w.]*(Import|ModuleNotFound|Syntax|Name|Attribute)Error: ",
    r"^TypeError: \S+\(\) (got|takes|missing) ",  # a call that does not fit, even if it names `api_key`
    _NO_MAIN_PROGRAM,
    r"\.ipynb\b|\binvalid:(?!.*not set)|-packages/|\b(module|library|executable|attribute|install(ed)?)\b",
    r"\bpackage\b(?! not found at)",  # an Office document is called a package too
    r"(?<![\w/])/(var|run)/.*(\.log|pid(file)?)\b",
    r"command( \S+)? not found|sh: .*: not found$",
    _NO_INTERPRETER,
)
_NAMES_CODE = _any_of(r"^(?!FileNotFoundError|usage:).*(\.(py|sh|js|so)|/activate)\b")
_SPEAKER = _any_of(r"^\S+\.(py|sh): (?=line |\d|error)")  # a script begins its own complaints with its name
_STARTS_A_PROGRAM = "in _execute_child"  # a frame of Python's subprocess
_AFTER_ITS_CAUSE = _any_of(rf"(the following exception|another exception occurred):\s+{re.escape(_TRACEBACK)}")
_DENIED = re.compile(r"[Pp]ermission denied|PermissionError|Errno 13\b|EACCES")
_READS_AN_ARGUMENT = _any_of(r"\bargv\[\d\].*\n([ ~^]+\n)?IndexError: ")
_READS_A_VARIABLE = _any_of(r"environ\b|<frozen os>|/os\.py|(pydantic|env)_settings")
_OF_ANY_LOOKUP = _any_of("KeyError", "validation errors? for")
_USAGE = _any_of(r"^\W*usage:")
_COMPLAINT = _any_of(r"^(\S+: )?error:|─ Error ─")  # of a program's arguments


def plain(output: str) -> str:
    """The output with ordinary ends of lines, and with Python's errors as Python itself would print them."""
    output = ESCAPE_CODE.sub("", output)
    lines = output.replace("\r\n", "\n").replace("\r", "\\r").split("\n")  # a script from Windows leaves \r in names
    for number, line in enumerate(lines):
        if found := _QUOTED_TRACEBACK.search(line):
            traceback = found.group().replace("\\n", "\n").replace('\\"', '"')
            lines[number] = f"{line[: found.start()]}{line[found.end() :]}\n{traceback}"
        elif (prefix := _BEFORE_AN_ERROR.match(line)) and not _NOTICE.search(prefix.group()):
            lines[number] = line[prefix.end() :]
    return _with_a_heading(_IGNORED_BY_PYTHON.sub("", "\n".join(lines)))


def _with_a_heading(output: str) -> str:
    """Libraries that dress up a traceback, such as stackprinter, may leave out its first line."""
    frame = _MAIN_FRAME.search(output)
    if _TRACEBACK in output or not frame or not any(map(_PYTHON_ERROR.match, _lines(output[frame.end() :]))):
        return output
    return f"{output[: frame.start()]}{_TRACEBACK}:\n{output[frame.start() :]}"


def shows_usage(output: str) -> bool:
    return bool(_USAGE.search(output)) or "SYNOPSIS" in output  # which is Fire's word


def has_dead_workers(output: str) -> bool:
    return bool(_WORKER_HAS_DIED.search(output))


def shows_a_failure(output: str, has_ended: bool) -> bool:
    """Whether the output tells of a failure that the exit code does not, as when a script goes on after a crash.

    Once the program has ended, any traceback counts. A server that is still up may have logged one that it caught.
    """
    if _HAS_DIED.search(output) or _keeps_missing_a_program(output):
        return True
    closing = "\n".join(_lines(output)[-_LAST_WORDS_LINES:])
    misses_a_program = not all(map(_NOT_NEEDED.fullmatch, _NO_PROGRAM.findall(closing)))
    if has_ended and misses_a_program and not _CAUGHT.search(closing):
        return True  # as with `pyhton train.py; echo done`
    before, _, traceback = output.rpartition(_TRACEBACK)
    if _TRACEBACK in output:
        error, *after = last_words(output)
        introduction = "".join(_lines(before)[-1:])
        if _CAUGHT.search("\n".join([introduction, *after[:1]])):
            return False
        is_an_absent_option = _ABSENT_OPTION.search(f"{introduction}\n{error}")
        if (has_ended or _FROM_THE_TOP.match(traceback)) and not is_an_absent_option:
            return True
    elif _DOES_NOT_COMPILE.search(output):
        return True
    last_line = _last_line(output)
    is_printed_by_a_handler = last_line.startswith("No module named")  # Python's own has its name in front
    return bool(_complaint(output)) or (_is_an_error(last_line) and not is_printed_by_a_handler)


def last_words(output: str) -> list[str]:
    """The lines that say why the program failed: its last error and what follows, or else its last few lines."""
    if complaint := _complaint(output):
        return complaint
    lines = _lines(output)
    errors = [number for number, line in enumerate(lines) if _is_an_error(line)]
    if not errors:
        return lines[-_LAST_WORDS_LINES:]
    if _OF_A_LAUNCHER.search(output) or has_dead_workers(output):
        return [lines[errors[-1]]]
    return lines[errors[-1] :]


def wanted_from_outside(output: str, command: Sequence[str]) -> str | None:
    """What a failed program asks its user or its host for, such as "a variable". None if it asks for nothing."""
    lines = [line for line in last_words(output) if _is_an_error(line) or not _NOTICE.search(line)]
    # The driver is a library too, but the host's.
    if _REQUESTS[GPU].search("\n".join(lines)):
        return GPU
    if _is_help(output):
        return None if _has_unknown_option(command, output) else ARGUMENTS
    traceback = output.rpartition(_TRACEBACK)[2]
    # The advice that follows such a failure may well read as a request.
    if _STARTS_A_PROGRAM in _with_its_causes(output) or any(map(_misses_code, lines)):
        return None
    if _READS_AN_ARGUMENT.search(traceback):
        return ARGUMENTS
    if not _READS_A_VARIABLE.search(traceback):
        lines = [line for line in lines if not _OF_ANY_LOOKUP.search(line)]
    requests = "\n".join(line for line in lines if not (_is_about_code(line) or _misses_a_part_of(command, line)))
    return next((wanted for wanted, request in _REQUESTS.items() if request.search(requests)), None)


def was_denied(output: str) -> bool:
    """Whether the failure is, or comes of, a file that the user may not use."""
    causes = _with_its_causes(output).split("\n") if _TRACEBACK in output else []
    return any(map(_DENIED.search, [*last_words(output), *filter(_PYTHON_ERROR.match, causes)]))


def _with_its_causes(output: str) -> str:
    """The last traceback, with those that Python has chained to it."""
    return _AFTER_ITS_CAUSE.sub("", output).rpartition(_TRACEBACK)[2]


def _misses_code(line: str) -> bool:
    return bool(_NAMES_CODE.search(_SPEAKER.sub("", line)) and _REQUESTS["a file"].search(line))


def _keeps_missing_a_program(output: str) -> bool:
    """A loop that waits for a program to succeed never ends if the image lacks that."""
    return any(times >= _TIMES_IN_A_LOOP for times in Counter(_NO_PROGRAM.findall(output)).values())


def _is_about_code(line: str) -> bool:
    return bool(_ABOUT_CODE.search(line) or _NAMES_CODE.search(_SPEAKER.sub("", line)))


def _has_unknown_option(command: Sequence[str], usage: str) -> bool:
    """Whether the command gives the program an option that its usage lacks. docopt says no more than the usage."""
    program = re.search(r"(?i)usage:\s+(?:python[\d.]* (?:-m )?)?(\S+)", usage)
    if program is None or re.search(r"(?i)(option|flag|arg)\w*[>\]. ]|\.\.\.", usage.partition("\n\n")[0]):
        return False  # it does not list them all
    arguments = " ".join(command).partition(program.group(1))[2]
    return any(option not in usage for option in re.findall(r"(?<!\S)--(?!help)\w[\w-]*", arguments))


def _misses_a_part_of(command: Sequence[str], line: str) -> bool:
    """Whether the line says that the command's program is not there, or a script of any kind that the command names."""
    if command and re.search(rf"(?i){re.escape(command[0])}['\"]?: (no such file|not found)", line):
        return True
    files = re.findall(r"(?<!\S)\w[\w/-]*\.[a-z]{1,5}(?!\S)", " ".join(command[1:]))
    return "No such file" in line and any(f"'{file}'" in line and not re.search(_OF_DATA, file) for file in files)


def _is_help(output: str) -> bool:
    """Whether the program only tells how to use it, and has no fault to find with its arguments."""
    if _TRACEBACK in output or _complaint(output):
        return False
    return bool(_USAGE.search(output) or ("--help" in output and _REQUESTS[ARGUMENTS].search(output)))


def _complaint(output: str) -> list[str]:
    """What a program says is wrong with its arguments. The help around that could have any words."""
    found = _COMPLAINT.search(output)
    if not (found and _USAGE.search(output)) or _TRACEBACK in output:
        return []
    complaint = _USAGE.split(output[found.start() :])[0]
    return _lines(complaint)[:_LAST_WORDS_LINES]


def _lines(output: str) -> list[str]:
    """The lines that have words, without the boxes that some programs draw around them."""
    lines = (line.strip(" \t\r│╭╮╰╯─") for line in output.split("\n"))
    return [line for line in lines if line]


def _last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2].strip()


def _is_an_error(line: str) -> bool:
    if _OF_A_LAUNCHER.search(line):
        return False
    if _PYTHON_ERROR.match(line) or _CRASH.match(line):
        return True
    return bool(_CANNOT_LOAD.search(line) and not _NOTICE.search(line))
