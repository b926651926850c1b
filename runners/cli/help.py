"""What --help prints."""

from __future__ import annotations

import textwrap
from collections.abc import Callable

from dlmatrix.runners.config.commands import COMMANDS
from dlmatrix.runners.config.options import DEFAULTS, OPTIONS, flag, is_list
from dlmatrix.runners.config.settings import GROUPS

_WIDTH = 80
_HELP_COLUMN = 26
_OVERVIEW = """\
Usage: dlmatrix [-f NOXFILE] COMMAND [CELL...] [OPTION...]
       dlmatrix [-f NOXFILE] CELL [OPTION...]    runs that cell

Commands:
{commands}

`dlmatrix COMMAND --help` shows a command's options. Commands take globs too.
The cells are those of ./noxfile.py if it imports dlmatrix, or else built in.
nox's forms work too: `dlmatrix -j 4 -t cpu -- --on local`. So does --version."""
_OTHER_SOURCES = """\
An option can also be set as DLMATRIX_NAME, or under [tool.dlmatrix] in
pyproject.toml. A flag beats a variable, which beats the file. Repeat a flag
marked ... to give several values."""


def overview() -> str:
    return _OVERVIEW.format(commands="\n".join(f"  {name:10} {one.summary}" for name, one in COMMANDS.items()))


def command_help(name: str, line: Callable[..., str]) -> str:
    """One command's help. `line` writes a command with its arguments, in the form that the user typed."""
    command = COMMANDS[name]
    usage = line(name, "ARGUMENTS").replace("ARGUMENTS", f"{command.arguments} [OPTION...]".strip())
    parts = [command.summary, f"Usage:    {usage}\nExample:  {line(name, *command.example)}", *_groups(name)]
    if name != "init":  # which reads flags alone
        parts.append(_OTHER_SOURCES)
    return "\n\n".join(parts)


def every_option() -> str:
    intro = "Options follow `--`. With -s COMMAND, only that command's are shown."
    return "\n\n".join([intro, *_groups(None), _OTHER_SOURCES])


def describe(option: str, command: str | None = None) -> tuple[str, str]:
    """How an option is typed, and what it does: for one command, or else for all."""
    metavar, default, text = OPTIONS[option].metavar, DEFAULTS[option], OPTIONS[option].help
    if command and option == "format":
        metavar, default = "|".join(COMMANDS[command].formats), COMMANDS[command].formats[0]
    if default:
        text += f" Default: {default:g}." if isinstance(default, float) else f" Default: {default}."
    if command:
        text = COMMANDS[command].own_help.get(flag(option), text)
    if command == "init" and option == "on":
        metavar = "local|ec2"
    return f"{flag(option)} {metavar}".strip() + ("..." if is_list(option) else ""), text


def _groups(command: str | None) -> list[str]:
    groups = []
    for group in GROUPS:
        options = [name for name in group.names if command is None or command in OPTIONS[name].commands]
        if options:
            groups.append("\n".join([f"{group.heading}:", *(_entry(*describe(name, command)) for name in options)]))
    return groups


def _entry(usage: str, text: str) -> str:
    indent = " " * _HELP_COLUMN
    lines = textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
    head = f"  {usage}  "
    if len(head) > _HELP_COLUMN:
        return f"{head.rstrip()}\n{lines}"
    return head + lines[len(head) :]
