"""What is settled once for a whole nox command, before its first session."""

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
from dlmatrix.runners.cli.select_runner import planned_runner, select_runner
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.progress import Progress

# Under `nox -v` these would print whole requests, keys and tokens included.
_TALKATIVE = ("boto3", "botocore", "fabric", "filelock", "invoke", "s3transfer", "urllib3")


def preflight(invocation: Invocation, cells: Sequence[str], commands: Sequence[str]) -> Invocation:
    """Refuses arguments that name nothing, and completes the invocation with what --image turns out to be."""
    for library in _TALKATIVE:
        logging.getLogger(library).setLevel(logging.ERROR)
    if invocation.patterns and not commands and not invocation.parent:
        raise UsageError(
            f"A cell session takes options alone, not {invocation.patterns[0]!r}. "
            "Repeat a flag to give it several values, or name cells with `nox -s run -- CELL...`."
        )
    _check_names(invocation)
    if invocation.settings.image and (cells or {"run", "plan", "bisect", "supported"} & set(commands)):
        invocation = _knowing_the_image(invocation, invocation.settings.image, commands)
    if "run" in commands and invocation.patterns:
        invocation.selected()  # raises for a glob that matches nothing
    return invocation


def _knowing_the_image(invocation: Invocation, uri: str, commands: Sequence[str]) -> Invocation:
    from dlmatrix.runners.cli.match_image import cells_for_image, with_image_platform
    from dlmatrix.runners.images.resolver import ImageResolver

    settings, redactor = invocation.settings, invocation.redactor()
    progress = Progress(redactor)
    resolver = ImageResolver(progress, redactor, CancelToken())
    specs = list(invocation.specs.values())
    # A plan's own output may be JSON.
    with redirect_stdout(sys.stderr):
        if {"run", "plan"} & set(commands) and not invocation.patterns and not settings.failed:
            try:
                cells = cells_for_image(uri, specs, resolver, invocation.command.run_id)
            except UsageError:
                # A build that is too broken to tell its cells needs a result, or the gate would go by the one before.
                if not (cells := _cells_tested_before(invocation, uri)):
                    raise
            invocation = replace(invocation, patterns=cells)
            progress.say(f"{uri} belongs to {', '.join(invocation.patterns)}.")
        runner = planned_runner(settings) if "plan" in commands else select_runner(settings).runner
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
