"""The `dlmatrix` command: nox, with the right noxfile, and with sessions as subcommands."""

from __future__ import annotations

import os
import signal
import sys
from importlib import metadata
from pathlib import Path

from dlmatrix.runners.cli.invocation import BUILT_IN_NOXFILE, PROGRAM_VARIABLE, imports_dlmatrix
from dlmatrix.runners.cli.sessions import COMMANDS, PREFIX
from dlmatrix.runners.config.load import help_text

_USAGE = """\
dlmatrix runs this folder's noxfile if that imports dlmatrix, and else the built-in matrix.

  dlmatrix -l                           list the cells
  dlmatrix CELL [OPTION...]             run one, such as pytorch-2.13-cpu-gloo
  dlmatrix COMMAND [CELL...] [OPTION...]
  dlmatrix init [--on ec2]              write a noxfile and a CI workflow for the project here
  dlmatrix --version

It also takes what nox takes, as in: dlmatrix -j 4 -t cpu -- --on local. The commands:
"""


def main() -> None:
    """Answers --help, --version and init itself, and hands all else to nox."""
    arguments = sys.argv[1:]
    before_options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    if not arguments or {"-h", "--help"} & set(before_options):
        commands = "".join(f"  {name:9} {description}\n" for name, description in COMMANDS.items())
        print(_USAGE, commands, help_text(), sep="\n")
    elif arguments == ["--version"]:
        print(f"dlmatrix {metadata.version('dlmatrix')}")
    elif arguments[0] == "init":
        from dlmatrix.runners.cli.init.command import init

        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # it prints only once its files are written
        init(Path.cwd(), arguments[1:])
    else:
        from nox.__main__ import main as run_nox

        os.environ[PROGRAM_VARIABLE] = "dlmatrix"
        sys.argv[1:] = nox_arguments(arguments, Path.cwd())
        run_nox()


def nox_arguments(arguments: list[str], folder: Path) -> list[str]:
    """The same command as nox takes it: `SESSION ARGUMENT...` is `-s SESSION -- ARGUMENT...`."""
    noxfile: list[str] = []
    if arguments[0] in ("-f", "--noxfile"):
        noxfile, arguments = arguments[:2], arguments[2:]
    if arguments and not arguments[0].startswith("-"):
        session = PREFIX + arguments[0] if arguments[0] in COMMANDS else arguments[0]
        arguments = ["-s", session, "--", *(word for word in arguments[1:] if word != "--")]
    for_nox = arguments[: arguments.index("--")] if "--" in arguments else arguments
    names_a_noxfile = noxfile or any(word.startswith(("-f", "--noxfile")) for word in for_nox)
    if not names_a_noxfile and not imports_dlmatrix(folder / "noxfile.py"):
        noxfile = ["--noxfile", str(BUILT_IN_NOXFILE)]
    return [*noxfile, *arguments]
