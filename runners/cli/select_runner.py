"""Deciding where cells run, without contacting anything."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.plan import CellPlan, make_plan
from dlmatrix.runners.aws.config import aws_credentials_source
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.config.settings import Settings

if TYPE_CHECKING:
    from dlmatrix.runners.executor.runner import Runner


class Choice(NamedTuple):
    """A runner's name, and why it was picked."""

    runner: str
    why: str

    def __str__(self) -> str:
        return f"{RUNNERS[self.runner].place}, because {self.why}"


def named_runner(settings: Settings) -> Choice | None:
    """The runner that the options name or imply. None leaves it to the environment."""
    if settings.on != "auto":
        return Choice(settings.on, f"of --on {settings.on}")
    if settings.python and (isinstance(settings.python, Path) or not settings.host):
        return Choice("local", "--python is given")
    if settings.host:
        return Choice("ssh", "--host is given")
    return None


def select_runner(settings: Settings) -> Choice:
    """The runner for a run."""
    if choice := named_runner(settings):
        return choice
    if source := aws_credentials_source():
        return Choice("ec2", f"AWS credentials are set in {source} (--on local stays on this machine)")
    if os.environ.get("CI", "").lower() not in ("", "0", "false"):
        return Choice("ec2", "CI is set (--on local stays on this machine)")
    return Choice("local", "no AWS credentials are set (--on ec2 also tries an instance role)")


def planned_runner(settings: Settings) -> str:
    """The runner for a plan. That is often made where there are no credentials, for a run that will have them."""
    choice = named_runner(settings)
    return choice.runner if choice else "ec2"


def planned_cells(specs: Sequence[CellSpec], settings: Settings) -> Sequence[CellPlan]:
    """Which checks of these cells a run would run, worked out without loading its runner."""
    options = settings.plan_options(RUNNERS[planned_runner(settings)].capabilities)
    return make_plan(specs, options, ()).cells


def make_runner(name: str, context: Context) -> Runner:
    implementation: type[Runner] = pkgutil.resolve_name(RUNNERS[name].implementation)
    return implementation(context)
