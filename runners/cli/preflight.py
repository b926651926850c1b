"""What is settled once for a whole command line, before its first command or cell."""

from __future__ import annotations

import logging
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.image_uri import same_name
from dlmatrix.matrix.model.selection import select
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.select_runner import named_runner, planned_runner, select_runner
from dlmatrix.runners.config.commands import COMMANDS
from dlmatrix.runners.config.options import stray_flags
from dlmatrix.runners.config.runner_table import RUNNERS

# Under `nox -v` these would print whole requests, keys and tokens included.
_TALKATIVE = ("boto3", "botocore", "fabric", "filelock", "invoke", "s3transfer", "urllib3")


def preflight(invocation: Invocation, cells: Sequence[str], commands: Sequence[str]) -> Invocation:
    """Refuses arguments that name nothing, and completes the invocation with what --image turns out to be."""
    for library in _TALKATIVE:
        logging.getLogger(library).setLevel(logging.ERROR)
    if invocation.patterns and not commands and not invocation.parent:
        example = invocation.command.line("run", "CELL...")
        raise UsageError(
            f"A cell takes options alone, not {invocation.patterns[0]!r}. "
            f"Repeat a flag to give it several values, or name cells with `{example}`."
        )
    if not invocation.parent:
        _warn_of_what_has_no_effect(invocation, list(dict.fromkeys([*commands, "run"] if cells else commands)))
    _check_names(invocation)
    if invocation.settings.image and (cells or {"run", "plan", "bisect", "supported"} & set(commands)):
        invocation = _knowing_the_image(invocation, invocation.settings.image, commands)
    if "run" in commands and invocation.patterns:
        invocation.selected()  # raises for a glob that matches nothing
    return invocation


def _warn_of_what_has_no_effect(invocation: Invocation, commands: Sequence[str]) -> None:
    """These are not refused, as one command line often serves several commands."""
    choice = named_runner(invocation.settings)
    warnings = list(stray_flags(invocation.command.flags, commands, choice.runner if choice else None))
    if invocation.patterns and not any(COMMANDS[command].arguments for command in commands):
        warnings.append(f"{invocation.patterns[0]!r} has no effect on {commands[0]}, which takes options alone.")
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)


def _knowing_the_image(invocation: Invocation, uri: str, commands: Sequence[str]) -> Invocation:
    from dlmatrix.runners.cli.match_image import cells_for_image, with_image_platform
    from dlmatrix.runners.images.resolver import ImageResolver

    settings, context = invocation.settings, invocation.new_context()
    resolver = ImageResolver(context.progress, context.redactor, context.cancel)
    specs = list(invocation.specs.values())
    runner = planned_runner(settings) if "plan" in commands else select_runner(settings).runner
    # A plan's own output may be JSON.
    with redirect_stdout(sys.stderr):
        if {"run", "plan"} & set(commands) and not invocation.patterns and not settings.failed:
            try:
                cells = cells_for_image(uri, specs, resolver, context, runner)
            except UsageError:
                # A build that is too broken to tell its cells needs a result, or the gate would go by the one before.
                if not (cells := _cells_tested_before(invocation, uri)):
                    raise
            invocation = replace(invocation, patterns=cells)
            context.progress.say(f"{uri} belongs to {', '.join(invocation.patterns)}.")
        if RUNNERS[runner].costs_money:
            invocation = replace(invocation, specs=with_image_platform(uri, specs, resolver))
    return invocation


def _cells_tested_before(invocation: Invocation, uri: str) -> list[str]:
    """The cells that have a result of an image of this name."""
    from dlmatrix.runners.store.reader import ResultFolder

    try:
        files = ResultFolder.read(invocation.settings.results, invocation.folder).files
    except UsageError:
        return []
    tested = {file.result.cell for file in files if same_name(file.result.tested.image or "", uri)}
    return [name for name in invocation.specs if name in tested]


def _check_names(invocation: Invocation) -> None:
    checks = [check for spec in invocation.specs.values() for check in spec.checks]
    settings = invocation.settings
    select({check.name for check in checks}, [*settings.check, *settings.skip_check], "check")
