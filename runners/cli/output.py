"""--format and --output."""

from __future__ import annotations

import os
import re
import shutil
import sys
import textwrap

from dlmatrix.matrix.errors import UsageError, did_you_mean
from dlmatrix.runners.config.commands import COMMANDS
from dlmatrix.runners.config.settings import OutputSettings
from dlmatrix.runners.support.files import write_atomically

# A quoted line of a log, something to copy, or a row of a table.
_STAYS_WHOLE = re.compile(r" *(\||(At|Log|Rerun):)|.*\S  ")


def chosen_format(settings: OutputSettings, command: str) -> str:
    """The format that --format names, or else the command's usual one."""
    formats = COMMANDS[command].formats
    style = settings.format or formats[0]
    if style not in formats:
        raise UsageError(f"{command} prints {', '.join(formats)}, not {style}.{did_you_mean(style, formats)}")
    if settings.output and settings.output.is_dir():  # said now, as the work may take long
        raise UsageError(f"Cannot write {settings.output}: it is a folder. Choose another --output.")
    return style


def wants_colour(settings: OutputSettings) -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return settings.output is None and sys.stdout.isatty() and not plain


def fitted_to_terminal(text: str) -> str:
    """Wraps sentences at spaces, where a terminal would break them within a word. A log keeps its long lines."""
    if not (sys.stdout and sys.stdout.isatty()):
        return text
    wrapper = textwrap.TextWrapper(shutil.get_terminal_size().columns, break_long_words=False, break_on_hyphens=False)
    lines = []
    for line in text.split("\n"):
        wrapper.subsequent_indent = " " * (2 + len(line) - len(line.lstrip()))
        lines.append(line if _STAYS_WHOLE.match(line) else wrapper.fill(line))
    return "\n".join(lines)


def print_output(text: str) -> None:
    """Prints to standard output, which may be a pipe that closes early."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "replace").decode(encoding), flush=True)
    except OSError as error:
        # Or Python would try again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader such as `head` has just seen enough.
        if not isinstance(error, BrokenPipeError):
            raise UsageError(f"Cannot write to standard output: {error.strerror}. Try --output FILE.") from None


def remove_output(settings: OutputSettings) -> None:
    """Removes the file that an earlier command has left at --output."""
    if settings.output is None or settings.output.is_relative_to("/dev") or not settings.output.is_file():
        return
    try:
        settings.output.resolve().unlink()
    except OSError as error:
        raise UsageError(f"Cannot replace {settings.output}: {error.strerror}. Choose another --output.") from None


def write_output(settings: OutputSettings, text: str) -> None:
    """Writes to --output, or else to standard output."""
    if settings.output is None:
        print_output(text)
        return
    try:
        settings.output.parent.mkdir(parents=True, exist_ok=True)
        if settings.output.is_relative_to("/dev") or (settings.output.exists() and not settings.output.is_file()):
            settings.output.write_text(text + "\n", encoding="utf-8")  # a stream has nothing to lose
        else:
            write_atomically(settings.output.resolve(), text + "\n")
    except OSError as error:
        raise UsageError(f"Cannot write {settings.output}: {error.strerror}. Choose another --output.") from None
