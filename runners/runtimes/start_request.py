"""The few failures at an image's start that are not the image's fault.

A program's words do not tell whether a missing file or variable was forgotten, or is for its users to give. So each
excuse here rests on a fact besides: the image declares a VOLUME, it has no CMD, or the driver belongs to the host.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence

from dlmatrix.runners.runtimes.start_output import TRACEBACK, USAGE, any_of, complaint_in, is_an_error, last_words
from dlmatrix.runners.runtimes.trial import Trial

_WANTS_A_GPU = any_of(
    r"libcuda\.so|libnvidia-|nvidia-smi|NVML|(cuda|nvidia) driver|failed to infer device type",
    r"\b(no|needs?|requires?)( an?| nvidia| cuda(-capable)?)* gpu|no cuda(-capable)? device",
    r"(cuda|gpu)s? (is |are )?(not available|unavailable|required)|cuda\.is_available\(\) is False",
)
_IS_ABSENT = any_of(r"NotFoundError|\b(no|missing|empty)\b|(not|n't) (be )?(found|find|exist|mounted)")
_ABSOLUTE_PATH = re.compile(r"""(^|[\s'"`=(])/\w""")
_WRONG_USAGE = 2  # the exit code of argparse, optparse, Click and most other parsers
# A value, an option, a path, an address or a variable. A complaint with none of those is of what was not given.
_NAMES_SOMETHING = re.compile(r"""[/"`]|(^|\s)['-]|\w[.:]\w|: |[A-Z]_[A-Z]""")
_WANTS_MORE_ARGUMENTS = any_of(
    r"(argument|option|flag|parameter|command).* ((are|is) required|must be (set|given))",
    r"required (argument|flag|option)",
    r"Missing (argument|option|command|mandatory value)|must have a value|is mandatory|(not enough|too few) arguments",
    r": error: (\w+ ){0,2}(specify|provide|give|supply|no input|(at least )?one of)\b",
)
_USAGE_OF_A_PROGRAM = re.compile(r"(?ims)^\W*usage:\s+(?:python[\d.]* (?:-m )?)?(\S+)(.*)")
_LEAVES_OPTIONS_OUT = re.compile(r"(?i)(option|flag|arg)\w*[>\]. ]|\.\.\.")
_SHORT_OPTION = re.compile(r"[ \[]-(?!h\b)\w\b")  # beside which argparse does not list the long one


def wanted_from_outside(output: str, volumes: Sequence[str]) -> str | None:
    """What a failed program lacks that no image can hold, such as "a GPU". None for any other failure."""
    cause = _cause_in(output)
    if _WANTS_A_GPU.search(cause):
        return "a GPU"
    for volume in volumes:
        names_the_volume = re.search(rf"(?<![\w/.-]){re.escape(volume.rstrip('/'))}(?![\w-]|\.\w)", cause)
        if names_the_volume and _IS_ABSENT.search(cause):
            return f"a file in its VOLUME {volume}"
    return None


def lacks_a_file(output: str) -> bool:
    cause = _cause_in(output)
    return bool(_IS_ABSENT.search(cause) and _ABSOLUTE_PATH.search(cause))


def _cause_in(output: str) -> str:
    lines = last_words(output) or [""]
    return lines[0] if is_an_error(lines[0]) else lines[-1]


def asks_for_arguments(trial: Trial, entrypoint: Sequence[str]) -> bool:
    """Whether the program's parser wants more arguments, and has no fault to find with those of the entrypoint."""
    output = trial.output
    if TRACEBACK in output:  # which is how Hydra asks
        return "MissingMandatoryValue" in last_words(output)[0]
    if _has_an_unknown_option(entrypoint, output):
        return False
    said = " ".join(last_words(output)).rpartition("error:")[2]
    if trial.ending.code == _WRONG_USAGE and said and not _NAMES_SOMETHING.search(said):
        return True
    if complaint := complaint_in(output):
        return bool(_WANTS_MORE_ARGUMENTS.search("\n".join(complaint)))
    return bool(USAGE.search(output) or _WANTS_MORE_ARGUMENTS.search(output))


def _has_an_unknown_option(entrypoint: Sequence[str], output: str) -> bool:
    """docopt prints no more than the usage, and argparse speaks first of what is missing."""
    found = _USAGE_OF_A_PROGRAM.search(output)
    if found is None:
        return False
    program, usage = found.groups()
    synopsis = re.split(r"\n\n|: error:", usage)[0]
    if _LEAVES_OPTIONS_OUT.search(synopsis) or (complaint_in(output) and _SHORT_OPTION.search(synopsis)):
        return False
    arguments = " ".join(entrypoint).partition(posixpath.basename(program))[2].split()
    options = (argument.partition("=")[0] for argument in arguments if re.match(r"--(?!help)\w", argument))
    return any(option not in output for option in options)
