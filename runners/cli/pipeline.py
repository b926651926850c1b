"""The pipeline that a command line describes. `ci` and `init` both write theirs from this."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from dlmatrix.matrix.report.ci import Pipeline
from dlmatrix.runners.cli.select_runner import planned_runner
from dlmatrix.runners.config.command_line import CommandLine
from dlmatrix.runners.config.options import OPTIONS, goes_to_ci_jobs, option_named
from dlmatrix.runners.config.parsers import RelativeTo
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.support.git import top_of_checkout

UNKNOWN_SOURCE = "dlmatrix @ git+https://github.com/OWNER/dlmatrix@COMMIT"
_USUAL_REGION = "us-west-2"
_FOR_THE_FAN_OUT = ("--max-cost", "--job-per")


def pipeline_of(settings: Settings, command: CommandLine, cells: Sequence[str], folder: Path) -> Pipeline:
    """`folder` is where the command was typed."""
    runner, noxfile = planned_runner(settings), None
    if "-f" in command.program:  # each job has its own checkout
        noxfile = os.path.relpath(command.program[-1], folder)
        command = replace(command, program=[*command.program[:-1], noxfile])
    options = {name: [*_options_for(name, command), f"--on={runner}"] for name in ("ci", "run", "cleanup", "report")}
    variables = {}
    if RUNNERS[runner].costs_money:
        variables["AWS_REGION"] = settings.region[0] if settings.region else _USUAL_REGION
        if not any(flag[0] == "--max-cost" for flag in command.flags):
            variables["DLMATRIX_MAX_COST"] = f"{settings.max_cost:g}"
    return Pipeline(
        runner,
        "the runner itself" if runner == "local" else RUNNERS[runner].place,
        cells,
        options,
        command.line,
        settings.most_hosts,
        settings.runs_on,
        bool(local_paths(command)),
        history=settings.history or settings.publish,
        publish=settings.publish,
        variables=variables,
        requirement=own_requirement(),
        folder=os.path.relpath(folder.resolve(), top_of_checkout(folder) or folder.resolve()),
        noxfile=noxfile,
    )


def local_paths(command: CommandLine) -> list[str]:
    """The typed flags for the jobs that name a file by a path which does not count from the checkout."""
    found = []
    for flag, *values in command.flags_for("run"):
        is_a_path = isinstance(OPTIONS[option_named(flag)].read, RelativeTo) and goes_to_ci_jobs(option_named(flag))
        if is_a_path and any(value.startswith(("/", "~")) for value in values):
            found.append(flag)
    return found


def _options_for(name: str, command: CommandLine) -> list[str]:
    """The typed flags that a job gives to this command."""
    words = []
    for flag in command.flags_for(name):
        if goes_to_ci_jobs(option_named(flag[0])) or (name == "ci" and flag[0] in _FOR_THE_FAN_OUT):
            words.append("=".join(flag))  # with an equals sign, a switch can have a value too
    return words


def own_requirement() -> str:
    """How CI can install this very dlmatrix, where it came from a public address."""
    try:
        origin = json.loads(metadata.distribution("dlmatrix").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return UNKNOWN_SOURCE
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    if commit and url.startswith("https://") and "@" not in url:
        return f"dlmatrix @ git+{url}@{commit}"
    return UNKNOWN_SOURCE
