"""A pipeline that runs cells, in the forms that CI systems read."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from dlmatrix.matrix.planning.shards import Shard
from dlmatrix.matrix.report import templating


@dataclass(frozen=True)
class Pipeline:
    """What the jobs of one pipeline run, and where."""

    runner: str
    place: str  # the runner, for people
    cells: Sequence[str]  # the globs that the report must find results for
    options: Mapping[str, Sequence[str]]  # by command, what the user typed that every job gives to that command
    line: Callable[..., str]  # writes a command with its arguments
    at_once: int
    runs_on: Sequence[str] = ()  # the labels of the CI system's machines that run the cells
    names_local_files: bool = False  # some option is a path that only those machines have
    # The rest is for GitHub's workflow alone.
    cells_for_a_change: Sequence[str] = ()  # if there are any, pull requests and pushes run them
    history: bool = False
    publish: bool = False
    has_pytest: bool = False
    secrets: Sequence[str] = ()  # the variables that checks declare
    variables: Mapping[str, str] = field(default_factory=dict)
    requirement: str = ""  # by which pip installs dlmatrix
    folder: str = "."  # where the commands are typed, from the top of the repository
    noxfile: str | None = None  # unless it is found without being named

    def fan_out(self, shards: Sequence[Shard]) -> str:
        """The job matrix, on one line, as $GITHUB_OUTPUT needs it."""
        jobs = [
            {
                "name": shard.name,
                "cells": [cell.name for cell in shard.cells],
                "id": shard.id,
                "max_cost": shard.max_cost,
                "options": shlex.join(self._options_of(shard)),
                "cleanup_options": shlex.join(self.options["cleanup"]),
                "report_options": shlex.join(self.options["report"]),
                "runs_on": self.runs_on,
            }
            for shard in shards
        ]
        return json.dumps({"include": jobs})

    def gitlab(self, shards: Sequence[Shard]) -> str:
        """A whole child pipeline."""
        return templating.yaml("gitlab.yml.jinja").render(pipeline=self, shards=shards)

    def github_workflow(self) -> str:
        """A whole workflow. Its first job fans the cells out, so that it follows the noxfile."""
        return templating.yaml("github.yml.jinja").render(pipeline=self).strip()

    @property
    def is_on_aws(self) -> bool:
        return self.runner in ("ec2", "sagemaker")

    @property
    def typed(self) -> str:
        """The options of the job that fans out."""
        return shlex.join(self.options["ci"])

    @property
    def noxfile_option(self) -> str:
        return f" --noxfile {shlex.quote(self.noxfile)}" if self.noxfile else ""

    def from_the_top(self, name: str) -> str:
        return str(PurePosixPath(self.folder, name))

    def start(self, command: str) -> str:
        """All of a command's line that comes before its arguments."""
        return self.line(command, "ARGUMENT").removesuffix(" ARGUMENT")

    def run(self, shard: Shard) -> str:
        return self.line("run", *(cell.name for cell in shard.cells), *self._options_of(shard))

    def cleanup(self) -> str:
        return self.line("cleanup", *self.options["cleanup"])

    def report(self, *options: str) -> str:
        return self.line("report", *self.cells, *self.options["report"], *options)

    def _options_of(self, shard: Shard) -> list[str]:
        return [*self.options["run"], "--max-cost", f"{shard.max_cost:.2f}"]
