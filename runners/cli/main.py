"""The `dlmatrix` command. It carries out commands and cells itself, and hands nox's own forms to nox."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from dlmatrix.matrix.errors import UsageError, did_you_mean
from dlmatrix.matrix.model.selection import is_glob
from dlmatrix.matrix.results.text import without_logins
from dlmatrix.runners.cli import git_bisect
from dlmatrix.runners.cli.help import command_help, overview
from dlmatrix.runners.cli.invocation import BUILT_IN_NOXFILE, PROGRAM_VARIABLE, Invocation, Typed, imports_dlmatrix
from dlmatrix.runners.cli.noxfile import NeedsNox, has_own_session, load_noxfile
from dlmatrix.runners.cli.output import print_output
from dlmatrix.runners.cli.registration import cells_named
from dlmatrix.runners.cli.system import own_version, require_unix
from dlmatrix.runners.config.commands import COMMANDS, PREFIX
from dlmatrix.runners.config.options import OPTIONS, flag
from dlmatrix.runners.support.errors import Skipped

# As nox has them.
_FAILED, _BAD_USAGE, _NO_SUCH_NAME = 1, 2, 3
_NOT_NOXS_FLAGS = set(map(flag, OPTIONS)) - {"--python", "--tag"}
_CLEANUP_NEEDS_NO_NOXFILE = (
    "Nothing was cleaned up. Run `dlmatrix cleanup` in an empty folder, with the --on and --region of the run."
)


def main() -> None:
    folder = Path.cwd()
    try:
        code = _answer(sys.argv[1:], folder)
    except UsageError as error:
        _tell(str(error))
        code = _BAD_USAGE
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    if code in (_BAD_USAGE, _NO_SUCH_NAME) and git_bisect.began_at(folder):
        code = git_bisect.CANNOT_BE_TESTED
    sys.exit(code)


def _answer(arguments: list[str], folder: Path) -> int:
    noxfile, words = _split_noxfile(arguments)
    name = words[0] if words else ""
    if words in ([], ["help"]) or (name.startswith("-") and _asks_for_help(_before_dashes(words))):
        print_output(overview())
        return 0
    if words == ["--version"]:
        print_output(f"dlmatrix {own_version()}")
        return 0
    option = name.partition("=")[0]
    if option in _NOT_NOXS_FLAGS:
        raise UsageError(f"Options follow the command or the cell, as in: dlmatrix run CELL {option} ...")
    if name.startswith("-"):
        return _hand_to_nox(arguments, folder)
    rest = [word for word in words[1:] if word != "--"]
    typed = Typed(rest, folder, _noxfile_path(noxfile, folder), "dlmatrix", PREFIX, is_nox_form=False)
    if name.removeprefix(PREFIX) in COMMANDS:
        name = name.removeprefix(PREFIX)
        if _asks_for_help(rest):
            print_output(command_help(name, typed.command_line().line))
            return 0
    require_unix()
    if name == "init":
        return _init(noxfile, typed)
    try:
        return _carry_out(name, typed)
    except NeedsNox:
        return _hand_to_nox(arguments, folder)


def _init(noxfile: str | None, typed: Typed) -> int:
    from dlmatrix.runners.cli.init.command import init

    if noxfile:
        raise UsageError("init writes noxfile.py in this folder. Drop -f.")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # it prints only once its files are written
    init(typed.folder, typed.arguments)
    return 0


def _carry_out(name: str, typed: Typed) -> int:
    """Carries out a command, or the cells that a name stands for. Raises NeedsNox if only nox can."""
    from dlmatrix.runners.cli.dispatch import Dispatcher

    runs_cells = name == "run" or name not in COMMANDS
    if runs_cells and typed.noxfile == BUILT_IN_NOXFILE.resolve():
        git_bisect.require_own_noxfile(typed.folder)
    try:
        registration = load_noxfile(typed.noxfile)
    except UsageError as error:
        if name != "cleanup":
            raise
        # Going on without its settings could look in the wrong region, and find nothing left.
        raise UsageError(f"{error} {_CLEANUP_NEEDS_NO_NOXFILE}") from None
    if name not in COMMANDS:
        is_a_cell = bool(cells_named(name, registration.matrix.specs()))
        if not is_a_cell and has_own_session(name):
            raise NeedsNox
        if _asks_for_help(typed.arguments):
            print_output(command_help("run", typed.command_line().line) if is_a_cell else overview())
            return 0
    invocation = Invocation.read(typed, registration)
    names = [name] if name in COMMANDS else cells_named(name, invocation.specs)
    if not names:
        _tell(_not_found(name, invocation))
        return _NO_SUCH_NAME
    dispatcher, code = Dispatcher(invocation, names), 0
    for one in names:
        try:
            if problem := dispatcher.carry_out(one):
                _tell(problem if one in COMMANDS else f"{one}: {problem}")
                code = _FAILED
        except Skipped as reason:
            _tell(str(reason) if one in COMMANDS else f"{one}: {reason}")
    if runs_cells and git_bisect.began_at(typed.folder):
        return git_bisect.code_for(code, invocation.settings.results / invocation.command.run_id)
    return code


def _not_found(name: str, invocation: Invocation) -> str:
    if is_glob(name):
        return f"A glob needs a command. To run many cells at once: {invocation.command.line('run', name)}"
    hint = did_you_mean(name, [*COMMANDS, *invocation.specs]) or " `dlmatrix --help` and `dlmatrix list` list them."
    return f"There is no command or cell {name}.{hint}"


def _hand_to_nox(arguments: list[str], folder: Path) -> int:
    from nox.__main__ import main as run_nox

    os.chdir(folder)
    os.environ[PROGRAM_VARIABLE] = "dlmatrix"
    sys.argv[1:] = nox_arguments(arguments, folder)
    run_nox()
    return 0


def nox_arguments(arguments: list[str], folder: Path) -> list[str]:
    """The same command as nox takes it: `SESSION ARGUMENT...` is `-s SESSION -- ARGUMENT...`."""
    noxfile, words = _split_noxfile(arguments)
    if words and not words[0].startswith("-"):
        session = PREFIX + words[0] if words[0] in COMMANDS else words[0]
        words = ["-s", session, "--", *(word for word in words[1:] if word != "--")]
    if noxfile:
        return ["-f", noxfile, *words]
    names_a_noxfile = any(word.startswith(("-f", "--noxfile")) for word in _before_dashes(words))
    if names_a_noxfile or imports_dlmatrix(folder / "noxfile.py"):
        return words
    return ["--noxfile", str(BUILT_IN_NOXFILE), *words]


def _split_noxfile(arguments: list[str]) -> tuple[str | None, list[str]]:
    """The noxfile that the line begins with, and the rest of the line."""
    if len(arguments) > 1 and arguments[0] in ("-f", "--noxfile"):
        return arguments[1], arguments[2:]
    if arguments and arguments[0].startswith("--noxfile="):
        return arguments[0].removeprefix("--noxfile="), arguments[1:]
    return None, arguments


def _noxfile_path(given: str | None, folder: Path) -> Path:
    if given is None and not imports_dlmatrix(folder / "noxfile.py"):
        return BUILT_IN_NOXFILE.resolve()
    path = folder / (given or "noxfile.py")
    return path.parent.resolve() / path.name  # a noxfile that is a link belongs to the folder that the link is in


def _before_dashes(words: list[str]) -> list[str]:
    return words[: words.index("--")] if "--" in words else words


def _asks_for_help(words: Sequence[str]) -> bool:
    return "-h" in words or "--help" in words


def _tell(message: str) -> None:
    print(f"dlmatrix: {without_logins(message)}", file=sys.stderr)
