"""Reading the words of an image's ENTRYPOINT and CMD."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Sequence
from itertools import dropwhile, takewhile

from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.images.engine import StoredImage
from dlmatrix.runners.runtimes.trial import Trial

ONLY_STARTS_OTHERS = ("env", "xargs", "find", "timeout", "nohup", "nice", "stdbuf", "tini", "dumb-init", "gosu")
_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
# What base images start, and what keeps a container up for debugging. A wrapper may come first, but not an option
# whose value this is, as in `--kernel python3`.
_AFTER_A_WRAPPER = r"(([^;&|]* )?(--|-[a-z]*c|[^-\s;&|][^\s;&|]*) )?([^-\s;&|][^\s;&|]*/)?"
_BARE_INTERPRETER = re.compile(rf"{_AFTER_A_WRAPPER}({'|'.join(_SHELLS)}|i?python[\d.]*)( -[\w-]+)*")
_WAITS = re.compile(rf"{_AFTER_A_WRAPPER}(sleep \w+|tail -[fF] /dev/null)")
_DOES_NOTHING = re.compile(r"(.* -[a-z]*c |do )?(echo( .*)?|trap .*|while (true|:|\[ 1 \])|done|wait( .*)?|true|:|)")
_TAKES_A_SCRIPT = re.compile(r"-[a-z]*c")
_USES_ITS_ARGUMENTS = re.compile(r"\$\{?[\d@*]|(^|\s)(source|\.) ")  # a sourced file gets them too


def arguments_for(entrypoint: Sequence[str], command: Sequence[str]) -> list[str]:
    """What a user puts after the image's name to run this command. A bare shell takes it as one word."""
    program, *options = entrypoint
    if posixpath.basename(program) not in _SHELLS:
        return list(command)
    if not all(map(_is_a_shells_option, options)):
        return list(command)
    if any(map(_TAKES_A_SCRIPT.fullmatch, options)):
        return [shlex.join(command)]
    return ["-c", shlex.join(command)]


def _is_a_shells_option(word: str) -> bool:
    return word.startswith("-") or word == "pipefail"


def python_in(entrypoint: Sequence[str]) -> str | None:
    """The interpreter that the entrypoint starts with, which need not be on the image's PATH."""
    if entrypoint and re.fullmatch(r"python[\d.]*", posixpath.basename(entrypoint[0])):
        return entrypoint[0]
    return None


def is_a_job(image: StoredImage) -> bool:
    """Whether it is one such as `ENTRYPOINT ["python", "train.py"]` with no CMD, which need run no command."""
    first = posixpath.basename("".join(image.entrypoint[:1]))
    # It may stand behind a program such as tini, but not behind a script, which may lack its `exec "$@"`.
    starts = range(len(image.entrypoint) - 1)  # a bare `python` at the end is no job
    is_python = any(python_in(image.entrypoint[start:]) for start in starts if not start or first in ONLY_STARTS_OTHERS)
    return (is_python or first.endswith(".py")) and not image.command


def plain_python_in(command: Sequence[str]) -> Sequence[str]:
    """The command's words if it runs one Python program, with or without brackets in the Dockerfile."""
    if tuple(command[:2]) == ("/bin/sh", "-c") and not re.search(r"[;&|]", "".join(command[2:3])):
        command = "".join(command[2:3]).split()
    return command if python_in(command) else ()


def only_waits(image: StoredImage, trial: Trial) -> bool:
    """Whether its command is one such as `sleep infinity` or `echo up; exec bash`."""
    if is_a_bare_interpreter(image) and not trial.is_serving:
        return True
    commands = map(str.strip, re.split(r"[;&|]", " ".join([*image.entrypoint, *image.command])))
    others = [command for command in commands if not _DOES_NOTHING.fullmatch(command)]
    waiting = (_WAITS,) if trial.is_serving else (_WAITS, _BARE_INTERPRETER)
    return bool(others) and all(any(pattern.fullmatch(other) for pattern in waiting) for other in others)


def is_a_bare_interpreter(image: StoredImage) -> bool:
    """Whether the image starts a shell or a Python for its user to type in."""
    return bool(_BARE_INTERPRETER.fullmatch(" ".join([*image.entrypoint, *image.command])))


def lacks_brackets(image: StoredImage) -> bool:
    """Whether the entrypoint is what Docker makes of `ENTRYPOINT python train.py`, which drops all arguments."""
    *shell, script = image.entrypoint or [""]
    return shell == ["/bin/sh", "-c"] and not _USES_ITS_ARGUMENTS.search(script)


def misuse_of_a_shell(image: StoredImage) -> str | None:
    """What is wrong with `sh -c python train.py` or `sh -c "python train.py &"`, which end with 0 and say nothing."""
    words = [*image.entrypoint, *image.command]
    from_the_shell = list(dropwhile(lambda word: posixpath.basename(word) not in _SHELLS, words))
    options = list(takewhile(_is_a_shells_option, from_the_shell[1:]))
    arguments = from_the_shell[1 + len(options) :]
    if not (arguments and any(map(_TAKES_A_SCRIPT.fullmatch, options))):
        return None
    script, *others = arguments
    if script.rstrip().endswith("&"):
        return "ends in `&`, so the container stops before its program has run. Remove the `&`."
    # An entrypoint's own script may mean to ignore CMD.
    if not 1 < len(arguments) <= len(image.command) or _USES_ITS_ARGUMENTS.search(script):
        return None
    if len(others) == 1 and posixpath.basename(others[0]) in (*_SHELLS, "--", "_"):  # which only names the shell
        return None
    return "goes to a shell's -c, which runs only its first argument. Join the command's words into one."


def unexpanded_variable(image: StoredImage, trial: Trial) -> str | None:
    """A variable in the exec form of CMD that the program has received as text, and complains of."""
    if not image.command or posixpath.basename(image.command[0]) in _SHELLS:
        return None
    variables = re.findall(r"\$\{?[A-Z_]\w*\}?", " ".join(image.command))
    return next((variable for variable in variables if variable in explain(trial.output)), None)
