"""Finding out what an image's entrypoint and default command do, and so how checks have to be started."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dlmatrix.matrix.analysis import log_excerpt
from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS, Check
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.hosts.detached import DetachedProcess, Exit, Scripts
from dlmatrix.runners.images.engine import StoredImage
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.likely_secrets import shown_command

TRIAL_SECONDS = 20  # an entrypoint that is still running by then, and has not run the command, is a server's
_LINGERING_SECONDS = 5  # for an entrypoint to end after its command has
_OUTPUT_IS_DIRECT, _OUTPUT_IS_HELD = 42, 43  # from `harness/entrypoint.sh`
_USAGE = re.compile(r"^usage:", re.IGNORECASE | re.MULTILINE)
_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_VERDICT_SCRIPT = BUILT_IN_SCRIPTS / "harness/entrypoint_verdict.sh"
_KEPT_OUTPUT_BYTES = 2**16
_CANNOT_EXECUTE = (126, 127)  # from a shell or an engine. sudo, gosu and their like exit with 1, and say one of these:
_NOT_EXECUTED = "(command |executable file )?not found|no such file|permission denied|exec format error"
# No model, mount or login mends these, from Python, a server that loads an application, or a shell.
_CODE_CANNOT_LOAD = re.compile(
    r"No module named|(can't|cannot) open (file )?\S+\.(py|sh)\b|^[\w.]*(Import|Syntax|Indentation|Tab)Error: "
    r"|^AttributeError: module |can't find '__main__' module|The module \S+ was not found"
    r"|Could not import (module|')|requires \S+ (to be installed|[\d.]+ or higher)"
    r"|Attribute \S+ not found in module|Failed to find attribute|Error locating target"
    r"|Permission denied: '\S+\.(py|so)'|^RuntimeError: .*please install"
    r"|: [Ss]yntax error|: Illegal option|: invalid option name|: [Bb]ad substitution|\\r': command not found"
)
_NO_SUCH_SCRIPT = re.compile(
    r"^(?!FileNotFoundError).*((\.py|\.sh|/activate)\W* (No such file|not found|does not exist|doesn't exist)"
    r"|(does not exist|not found|No such file\D*): \S+\.(py|sh)\b)"
)
# Only in the error that ends the program, as many a library warns of these and goes on.
_LIBRARY_CANNOT_LOAD = re.compile(
    r"cannot open shared object file|Error loading shared library|undefined symbol: |no library called"
    r"|library (was )?not found|(unable to|failed to|could not|cannot) (find|locate|load).{0,40} library",
    re.IGNORECASE,
)
_PYTHON_ERROR = re.compile(r"[\w.]*(Error|Exception): ")
_NO_COMMAND = re.compile(r"sh: .*: (command )?not found$")
_OF_A_LAUNCHER = re.compile(r"ChildFailedError|HaltServer|CalledProcessError|Worker failed to boot")  # of its child
# When their workers cannot start, uvicorn and supervisord go on running, and hypercorn exits with 0.
_WORKER_HAS_DIED = re.compile(
    r"^Process SpawnProcess-\d+:|Child process \[\d+\] died|Error loading ASGI app|Application startup failed"
    r"|gave up: \S+ entered FATAL state|(\(exit status \d+; not expected\)(?s:.*?)){3}",
    re.MULTILINE,
)
_TRACEBACK = "Traceback (most recent call last):"
_IMPORT = re.compile(r"^ +(import|from) ", re.MULTILINE)
_IMPORT_OF_A_PACKAGE = re.compile(r'^ +(import|from) .*\n(.*\n)*? +File ".*-packages/.*, in <module>$', re.MULTILINE)
# An application may be an installed package too, and read its settings as it is imported.
_WANTS_SOMETHING = re.compile(r"^\S*(Key|Validation|NotFound|Permission|Connection\w*)Error|[A-Z]_[A-Z]|/\w|GPU|CUDA")
_ONLY_LOGGED = re.compile(r"warn|falling back|continuing|without", re.IGNORECASE)
_ASKS_FOR_A_SETTING = re.compile(
    r"[A-Z]_[A-Z]+\W? (is not set|is unset|is required|must be set)|\b[Ss]et (?!LD_|PYTHON)[A-Z]+_[A-Z]|\b[Mm]ount "
    r"|error: the following arguments are required"
)
_DRIVERS_LIBRARY = re.compile(r"libcuda\.so|libnvidia-|NVML|(?i:cuda driver)")


class Trial(NamedTuple):
    """How one container that was started through its entrypoint ended. `ending.started`: the command ran."""

    ending: Exit
    output: str

    @property
    def is_serving(self) -> bool:
        return self.ending.why == "timeout" and self.has_worked

    @property
    def has_worked(self) -> bool:
        """Whether it ended well or was still running when its time was up, with no sign that its workers had died."""
        return (self.ending.succeeded or self.ending.why == "timeout") and not _WORKER_HAS_DIED.search(self.output)

    def failure(self, where: str) -> str:
        """The end of a sentence about the program that was tried."""
        output = self.output.replace("\r\n", "\n").replace("\r", "\\r")  # as a script from Windows leaves in names
        is_of_a_child = _OF_A_LAUNCHER.search(output) or _WORKER_HAS_DIED.search(output)
        last_words = explain((is_of_a_child and _last_error(output)) or output)
        if self.ending.why == "timeout":
            return f"keeps running {where}, but its workers die: {last_words}"
        return f"exits with code {self.ending.code} {where}: {last_words}"


class Entrypoint(NamedTuple):
    """What the trials showed."""

    note: str  # a sentence
    is_broken: bool = False
    runs_commands: bool = False  # so the variables that it sets are known
    wraps_checks: bool = False  # it also ends with the command, and hands on its output and exit code
    warning: str | None = None  # of how checks are started
    has_tried_default: bool = False  # the image was also started with no arguments
    default_warning: str | None = None

    def warnings_for(self, checks: Sequence[Check]) -> list[str]:
        if none_starts_through_it(checks):
            return []
        return [warning for warning in (self.warning, self.default_warning) if warning]


NO_ENTRYPOINT = Entrypoint("The image has no entrypoint, and runs a command directly.")


def none_starts_through_it(checks: Sequence[Check]) -> bool:
    """Whether every check starts the image's server, which tries the entrypoint itself, or only reads the layers."""
    return bool(checks) and all(check.server or check.reads_layers for check in checks)


def run_trial(process: DetachedProcess, scripts: Scripts, cancel: CancelToken) -> Trial:
    """Runs one trial. Its output goes by way of a file, in which `harness/entrypoint.sh` can see it arrive."""
    began, heard = shlex.quote(f"{process.shared}/began"), shlex.quote(f"{process.shared}/heard")
    print_output = f"tail -c {_KEPT_OUTPUT_BYTES} {heard}"
    lines = [
        f": >{began} && : >{heard} && chmod a+r {heard}",
        f"({scripts.run}) >{heard} 2>&1",
        "code=$?",
        print_output,
        "exit $code",
    ]
    log, scripts = bytearray(), replace(scripts, run="\n".join(lines))
    ending = process.run(scripts, log.extend, cancel, setup=TRIAL_SECONDS, timeout=_LINGERING_SECONDS)
    if ending.why == "timeout":
        return Trial(ending, process.host.run(print_output, cancel=cancel).output)
    return Trial(ending, log.decode(errors="replace"))


def arguments_for(entrypoint: Sequence[str], command: Sequence[str]) -> list[str]:
    """What a user puts after the image's name to run this command. A bare shell takes it as one word."""
    program, *options = entrypoint
    if posixpath.basename(program) not in _SHELLS:
        return list(command)
    if not all(option.startswith("-") or option == "pipefail" for option in options):
        return list(command)
    if any(re.fullmatch(r"-[a-z]*c", option) for option in options):
        return [shlex.join(command)]
    return ["-c", shlex.join(command)]


def python_in(entrypoint: Sequence[str]) -> str | None:
    """The interpreter that the entrypoint starts with, which need not be on the image's PATH."""
    if entrypoint and re.fullmatch(r"python[\d.]*", posixpath.basename(entrypoint[0])):
        return entrypoint[0]
    return None


def name_of(image: StoredImage) -> str:
    """How a sentence about the image's entrypoint begins. Only a registry out of our reach leaves its words unknown."""
    shown = shlex.join(shown_command(image.entrypoint, image.variables))
    return f"The entrypoint `{shown}`" if shown else "The image's entrypoint"


def judge_entrypoint(
    image: StoredImage, trial: Trial, try_with: Callable[[Sequence[str]], Trial], where: str
) -> Entrypoint:
    """Reads a trial with our own command. Only if that leaves it open is the image tried with other arguments.

    `where` says how the trials are started, as in "on `docker run`".
    """
    name, ending = name_of(image), trial.ending
    if ending.started:
        if ending.why == "exited" and ending.code == _OUTPUT_IS_DIRECT:
            return Entrypoint(f"{name} runs a command.", runs_commands=True, wraps_checks=True)
        flaw = "does not end with its exit code"
        if ending.why == "exited" and ending.code == _OUTPUT_IS_HELD:
            flaw = "does not pass its output straight on"
        note = f"{name} runs a command, but {flaw}."
        warning = f"{note} Checks got the variables that it sets, but not its files or services."
        return Entrypoint(note, runs_commands=True, warning=warning)
    if trial.is_serving:
        return _bypassed(f"{name} kept running for {TRIAL_SECONDS} s without running a command, as a server's does.")
    if ending.succeeded:
        remedy = 'End it with `exec "$@"`, or if it is a job that takes no command, use --skip-check entrypoint.'
        return _bypassed(f"{name} ends without running its command. {remedy}", is_broken=True)
    return _judge_program(image, try_with, where)._replace(has_tried_default=True)


def _judge_program(image: StoredImage, try_with: Callable[[Sequence[str]], Trial], where: str) -> Entrypoint:
    """Tells a program that has refused our command from an entrypoint that is broken."""
    name, default = name_of(image), try_with([])
    if default.has_worked:
        return _bypassed(f"{name} starts with the image's own arguments, and runs no other command.")
    has_wrong_arguments = image.command and (_USAGE.search(default.output) or _unexpanded_variable(image, default))
    may_want_input = default.ending.why == "exited" and not (has_wrong_arguments or _could_not_start(image, default))
    # A script that fails before it gets to its arguments has no help to give.
    if may_want_input and try_with(["--help"]).ending.succeeded:
        note = f"{name} is a program with options of its own, and runs no command."
        return _bypassed(note if _USAGE.search(default.output) else f"{note} By itself it {default.failure(where)}")
    return _bypassed(f"{name} {default.failure(where)}", is_broken=True)


def needs_default_trial(image: StoredImage, entrypoint: Entrypoint, checks: Sequence[Check]) -> bool:
    """Whether to run the default command. That may be a long job, so it is left alone unless a check reports on it."""
    if not image.command or entrypoint.is_broken or entrypoint.has_tried_default:
        return False
    return any(map(reports_on_entrypoint, checks))


def reports_on_entrypoint(check: Check) -> bool:
    return Path(check.script).resolve() == _VERDICT_SCRIPT


def judge_default_command(image: StoredImage, entrypoint: Entrypoint, trial: Trial, where: str) -> Entrypoint:
    """Adds what a trial with no arguments showed.

    A command that fails may only want a model, a mount or a login. One that the image does not hold can never work.
    """
    name = f"The default command `{shlex.join(shown_command(image.command, image.variables))}`"
    if trial.has_worked:
        # As `python train.py | tee log` does.
        last_line = _last_line(trial.output)
        hides_an_error = _last_error(last_line) or _NO_COMMAND.search(last_line)
        doubt = f"{name} does not fail, but its output ends in an error: {explain(last_line)}"
        started = f"{entrypoint.note} {name} starts."
        return entrypoint._replace(note=started, default_warning=doubt if hides_an_error else None)
    failure = f"{name} {trial.failure(where)}"
    if variable := _unexpanded_variable(image, trial):
        remedy = f"Only a shell fills in {variable}, so write CMD without brackets, or through `sh -c`."
        return entrypoint._replace(note=f"{failure} {remedy}", is_broken=True)
    if _could_not_start(image, trial):
        return entrypoint._replace(note=f"{failure} Correct CMD, or add what it needs to the image.", is_broken=True)
    warning = f"{failure} That fails no check, as it may need files or variables that its users give it."
    return entrypoint._replace(note=f"{entrypoint.note} {failure}", default_warning=warning)


def _unexpanded_variable(image: StoredImage, trial: Trial) -> str | None:
    """A variable in the exec form of CMD that the program has received as text, and complains of."""
    if posixpath.basename(image.command[0]) in _SHELLS:
        return None
    variables = re.findall(r"\$\{?[A-Z_]\w*\}?", " ".join(image.command))
    return next((variable for variable in variables if variable in explain(trial.output)), None)


def _could_not_start(image: StoredImage, trial: Trial) -> bool:
    """Whether a program, a script or a module is missing from the image, or cannot be executed."""
    last_words = explain(trial.output)
    traceback = trial.output.rpartition(_TRACEBACK)[2]
    last_error = "" if _survived_its_traceback(trial.output) else _last_error(trial.output)
    if _DRIVERS_LIBRARY.search(f"{last_words} {last_error}"):  # which is the host's to give
        return False
    if trial.ending.code in _CANNOT_EXECUTE or _CODE_CANNOT_LOAD.search(last_error):
        return True
    if _NO_SUCH_SCRIPT.search(_last_line(trial.output)):
        return True
    if _PYTHON_ERROR.match(last_error) and _is_a_failed_import(last_error, traceback):
        return True
    if not image.command:
        return False
    return bool(re.search(rf"{re.escape(image.command[0])}['\"]?: ({_NOT_EXECUTED})", last_words, re.IGNORECASE))


def _survived_its_traceback(output: str) -> bool:
    """Whether the program only printed its last traceback, and went on to stop for another reason."""
    if _TRACEBACK not in output or log_excerpt.last_error(output):
        return False
    if _OF_A_LAUNCHER.search(output) or _WORKER_HAS_DIED.search(output):
        return False
    line_before = _last_line(output.rpartition(_TRACEBACK)[0])
    return bool(_ONLY_LOGGED.search(line_before) or _ASKS_FOR_A_SETTING.search(_last_line(output)))


def _last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2]


def _is_a_failed_import(error: str, traceback: str) -> bool:
    """Whether an error that is no ImportError still shows that a library or a module cannot load."""
    if _LIBRARY_CANNOT_LOAD.search(error):
        return True
    if _IMPORT_OF_A_PACKAGE.search(traceback) and not _WANTS_SOMETHING.search(error):
        return True
    return bool(_IMPORT.search(traceback)) and error.startswith("AttributeError") and "NoneType" not in error


def _last_error(output: str) -> str:
    """The last line that tells of an error. A launcher such as gunicorn or torchrun prints more after its child's."""
    lines = [line.strip() for line in output.replace("\r", "").split("\n") if not _OF_A_LAUNCHER.search(line)]
    for line in reversed(lines):
        if _PYTHON_ERROR.match(line):
            return line
        if _CODE_CANNOT_LOAD.search(line) and not _goes_on_without_a_module(line, _last_line(output)):
            return line
    return ""


def _goes_on_without_a_module(line: str, last_line: str) -> bool:
    """Whether a line only tells of an optional module that is missing."""
    if "No module named" not in line:
        return False
    is_an_error = ": No module named" in line or line == last_line.strip()
    return not is_an_error or bool(_ONLY_LOGGED.search(line))


def _bypassed(note: str, is_broken: bool = False) -> Entrypoint:
    return Entrypoint(note, is_broken, warning=f"{note} Checks ran without it.")
