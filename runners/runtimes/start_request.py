"""What an image that did not start asks of its user or its host.

Programs break in more ways than can be listed. So this lists only the ways in which they ask for something that a user
or a host gives them, and any other failure is the image's fault.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence

from dlmatrix.runners.runtimes.start_failure import (
    NO_INTERPRETER,
    NO_MAIN_PROGRAM,
    NOTICE,
    PYTHON_ERROR,
    TRACEBACK,
    USAGE,
    any_of,
    complaint_in,
    is_an_error,
    last_words,
)

GPU = "a GPU"
_SET_BY_AN_IMAGE = r"(?-i:LD_|LC_|PYTHON|HYDRA_|(PATH|PS1|LANG|(JAVA|CUDA|SPARK|HADOOP)_HOME)\b)"
_VARIABLE = rf"(?-i:\b(?!{_SET_BY_AN_IMAGE})[A-Z][A-Z\d_]{{2,}}\b)"
_SURELY_A_VARIABLE = rf"(?=[A-Z\d]+_){_VARIABLE}"  # one word in capitals is as often a label or a unit
_HAS_A_BAD_VALUE = r"\b(invalid|must be an?)\b(?!.*(not set|None|''))"
ARGUMENTS = "arguments"
# As against a program or a version, as in "ffmpeg is required".
_AN_ARGUMENT = (
    r"(\B--?[a-z]|[a-z]_[a-z]|\b(argument|option|flag|parameter|command|field|value|name|key|token|password|url|host)"
    r"|\b(model|file|path|dir|folder|data|input|output|prompt|checkpoint|config))"
)
_OF_DATA = r"\.(pth?|ckpt|safetensors|bin|onnx|gguf|h5|np[yz]|pkl|jsonl?|ya?ml|toml|csv|txt|parquet|jpg|png|wav)\b"
_PATH = rf"((?<![\w/:])/\w|['\"][\w.]+/\w|{_OF_DATA})"
# Only words for a file that is not there. One that is "not valid", or that a program "cannot parse", is the image's.
_LACK = (
    r"(\b(no|missing|empty|error opening|failed to open)\b|NotFoundError:"
    r"|(not|n't|unable to) (be )?(found|find|locate|exist|open|access|stat|there|present|mounted|load .{0,30} for)\b"
    r"|(not|n't) an? (existing|file|dir|folder|valid (file|dir|folder|path)\w*\W*$))"
)
_REQUESTS = {
    GPU: any_of(
        r"libcuda\.so|libnvidia-|NVML|(cuda|nvidia) driver|failed to infer device type",
        r"\b(no|needs?|requires?)( an?| nvidia| cuda(-capable)?)* gpu|no cuda(-capable)? device",
        r"(cuda|gpu)s? (is |are )?(not available|unavailable|required)|cuda\.is_available\(\) is False",
    ),
    "a variable": any_of(
        rf"(KeyError:|\bset|export|resolve variable) \W{{0,2}}{_VARIABLE}",
        rf"{_VARIABLE}\W? .{{0,30}}(not set|unset|must be (set|given|provided|specified)|unbound variable)",
        rf"{_VARIABLE}\W? (is |are )?required|{_SURELY_A_VARIABLE}\W? .{{0,30}}required",
        rf"(missing(\w*Error:)?|\bno) \W?{_SURELY_A_VARIABLE}",
        rf"{_SURELY_A_VARIABLE}\W? (is |was )?(missing|not defined|not found|must be defined)",
        rf"^(?!.*(\b{_SET_BY_AN_IMAGE}|{_HAS_A_BAD_VALUE})).*env(ironment)? ?var(iable)?s?\b",
        r"validation errors? for",  # pydantic's
        r"Missing mandatory value",  # Hydra's
        r"TypeError: ((int|float)\(\)|.*PathLike|str expected).*NoneType",  # of what os.getenv gave
        r"URL object, got None",  # SQLAlchemy's, likewise
    ),
    ARGUMENTS: any_of(
        rf"{_AN_ARGUMENT}.* (are|is) required(:|\.?$)",
        r"required (argument|flag|option)|must have a value|Missing (argument|option|command)",
        r"is mandatory|requires an argument|(not enough|too few) arguments",
    ),
    "a service or a login": any_of(
        r"connection ?(refused|error)|(could not|couldn't|cannot|can't|failed to) connect|connect(ing|ion) to",
        r"network is unreachable|name resolution|name or service not known|could not (resolve|translate) host",
        r"no ?(servers|brokers) ?available",
        r"credentials|specify a region|api.key|\blog ?in\b|unauthorized",
    ),
    "a file": any_of(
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
    "a terminal": any_of(r"^EOFError|not a (tty|terminal)|: Aborted!$"),  # the last is how Click ends a prompt
}
# A line about the image's code or its system asks for nothing, whatever words it has: "File does not exist: app.py".
_ABOUT_CODE = any_of(
    r"^[\w.]*(Import|ModuleNotFound|Syntax|Name|Attribute)Error: ",
    r"^TypeError: \S+\(\) (got|takes|missing) ",  # a call that does not fit, even if it names `api_key`
    NO_MAIN_PROGRAM,
    r"\.ipynb\b|-packages/|\b(module|library|executable|attribute|install(ed)?)\b",
    r"\bpackage\b(?! not found at)",  # an Office document is called a package too
    r"(?<![\w/])/(var|run)/.*(\.log|pid(file)?)\b",
    r"command( \S+)? not found|sh: .*: not found$|sh: .*\./[\w/-]+: No such file|^\S*(env|xargs): ",
    NO_INTERPRETER,
)
_CODE = (
    r"(\.(py[cz]?|sh|m?js|so|cu|jar|(?-i:R)|rb|pl|lua|php|wsgi)|/activate|(Make|Snake|Proc|Pip)file|pyproject.toml)\b"
)
_OF_THE_SYSTEM = r"/s?bin/\w|(?<![\w/])/(usr/(local/)?(lib\w*|share|include)|etc/(protocols|services)|nonexistent)\b"
_OF_ITS_AUTHORS_MACHINE = r"(?<![\w/])(/Users/|[A-Z]:\\)"
# No user mounts such a file. But some frameworks' configurations are Python files.
_NAMES_A_PART = any_of(
    rf"^(?!FileNotFoundError.*(conf|cfg|settings)|usage:).*({_CODE}|{_OF_THE_SYSTEM}|{_OF_ITS_AUTHORS_MACHINE})"
)
# A program begins its own complaints with its name.
_SPEAKER = any_of(r"^\S+\.(py|sh): (?=line |\d|error)|^/\S*bin/\S+: (?!No such|not found)")
_STARTS_A_PROGRAM = any_of("in _execute_child|failed to (run command|spawn)")  # subprocess, coreutils and uv
_AFTER_ITS_CAUSE = any_of(rf"(the following exception|another exception occurred):\s+{re.escape(TRACEBACK)}")
# No mount mends these: an option or its value taken for a file, a "~" that no shell has filled in, or Windows' ways.
_IS_NO_FILE = any_of(r"no such file or directory: '(-|/?\d+'|~/|[^']*\\)")
_USAGE_OF_A_PROGRAM = re.compile(r"(?ims)^\W*usage:\s+(?:python[\d.]* (?:-m )?)?(\S+)(.*)")
_TASKS = re.compile(r" [\[{(]?[a-z]+( ?\| ?[a-z]+)+")  # as in {train|serve}
_LEAVES_OPTIONS_OUT = re.compile(r"(?i)(option|flag|arg)\w*[>\]. ]|\.\.\.")
_SHORT_OPTION = re.compile(r"[ \[]-(?!h\b)\w\b")  # beside which argparse does not list the long one
_PARSER_WANTS_MORE = any_of(r": error: (\w+ ){0,2}(specify|provide|give|supply|no input|(at least )?one of)\b")
_DENIED = re.compile(r"[Pp]ermission denied|PermissionError|Errno 13\b|EACCES")
_READS_AN_ARGUMENT = any_of(r"\bargv\[\d\].*\n([ ~^]+\n)?IndexError: ")
_READS_A_VARIABLE = any_of(r"environ\b|<frozen os>|/os\.py|(pydantic|env)_settings")
_OF_ANY_LOOKUP = any_of("KeyError", "validation errors? for")


def wanted_from_outside(output: str, command: Sequence[str]) -> str | None:
    """What a failed program asks its user or its host for, such as "a variable". None if it asks for nothing."""
    lines = [line for line in last_words(output) if is_an_error(line) or not NOTICE.search(line)]
    # The driver is a library too, but the host's.
    if _REQUESTS[GPU].search("\n".join(lines)):
        return GPU
    if TRACEBACK not in output and _is_misused(command, output):
        return None
    if _is_help(output) or _PARSER_WANTS_MORE.search("\n".join(complaint_in(output))):
        return ARGUMENTS
    traceback = output.rpartition(TRACEBACK)[2]
    # The advice that follows such a failure may well read as a request.
    if _STARTS_A_PROGRAM.search(_with_its_causes(output)) or any(map(_misses_a_part, lines)):
        return None
    if _READS_AN_ARGUMENT.search(traceback):
        return ARGUMENTS
    if not _READS_A_VARIABLE.search(traceback):
        lines = [line for line in lines if not _OF_ANY_LOOKUP.search(line)]
    requests = "\n".join(line for line in lines if not (_is_about_code(line) or _misses_the_command(command, line)))
    return next((wanted for wanted, request in _REQUESTS.items() if request.search(requests)), None)


def was_denied(output: str) -> bool:
    """Whether the failure is, or comes of, a file that the user may not use."""
    causes = _with_its_causes(output).split("\n") if TRACEBACK in output else []
    return any(map(_DENIED.search, [*last_words(output), *filter(PYTHON_ERROR.match, causes)]))


def _with_its_causes(output: str) -> str:
    """The last traceback, with those that Python has chained to it."""
    return _AFTER_ITS_CAUSE.sub("", output).rpartition(TRACEBACK)[2]


def _is_about_code(line: str) -> bool:
    return bool(_ABOUT_CODE.search(line)) or _names_a_part(line)


def _names_a_part(line: str) -> bool:
    return bool(_NAMES_A_PART.search(_SPEAKER.sub("", line)))


def _misses_a_part(line: str) -> bool:
    return bool(_IS_NO_FILE.search(line) or (_names_a_part(line) and _REQUESTS["a file"].search(line)))


def _misses_the_command(command: Sequence[str], line: str) -> bool:
    """Whether the line says that the command's program is not there, or a script of any kind that the command names."""
    if command and re.search(rf"(?i){re.escape(command[0])}['\"]?: (no such file|not found)", line):
        return True
    files = re.findall(r"(?<!\S)\w[\w/-]*\.[a-z]{1,5}(?!\S)", " ".join(command[1:]))
    scripts = [file for file in files if not re.search(_OF_DATA, file)]
    if any(script == command[1] and script in line for script in scripts):  # what an interpreter is to run
        return bool(re.search(_LACK, line, re.IGNORECASE))
    return "No such file" in line and any(f"'{script}'" in line for script in scripts)


def _is_misused(command: Sequence[str], output: str) -> bool:
    """Whether the command gives the program an option or a task that its usage lacks.

    docopt and most scripts print no more than the usage, and argparse speaks first of what is missing.
    """
    found = _USAGE_OF_A_PROGRAM.search(output)
    if found is None:
        return False
    program, usage = found.groups()
    arguments = " ".join(command).partition(posixpath.basename(program))[2].split()
    if _TASKS.match(usage) and arguments and arguments[0].isalpha():
        return not re.search(rf"\b{arguments[0]}\b", output[found.start() :])
    synopsis = re.split(r"\n\n|: error:", usage)[0]
    if _LEAVES_OPTIONS_OUT.search(synopsis) or (complaint_in(output) and _SHORT_OPTION.search(synopsis)):
        return False
    options = (argument.partition("=")[0] for argument in arguments if re.match(r"--(?!help)\w", argument))
    return any(option not in output for option in options)


def _is_help(output: str) -> bool:
    """Whether the program only tells how to use it, and has no fault to find with its arguments."""
    if TRACEBACK in output or complaint_in(output):
        return False
    return bool(USAGE.search(output) or ("--help" in output and _REQUESTS[ARGUMENTS].search(output)))
