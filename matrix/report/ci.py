"""A fan-out, in the form that a CI system reads."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from dlmatrix.matrix.planning.shards import Shard
from dlmatrix.matrix.report import templating

_EXAMPLE_CELLS = "pytorch-2.13-*"


@dataclass(frozen=True)
class Pipeline:
    """The jobs of one fan-out, and the commands that they run."""

    shards: Sequence[Shard]
    runner: str
    options: Mapping[str, Sequence[str]]  # by command, what the user typed that every job should have too
    selection: Sequence[str]  # the globs that the report must find results for
    at_once: int
    line: Callable[..., str]  # writes a command with its arguments

    def github(self) -> str:
        """The job matrix, on one line, as $GITHUB_OUTPUT needs it."""
        jobs = [
            {
                "name": shard.name,
                "cells": [cell.name for cell in shard.cells],
                "id": shard.id,
                "max_cost": shard.max_cost,
                "options": shlex.join(self._options(shard)),
                "cleanup_options": shlex.join(self.options["cleanup"]),
            }
            for shard in self.shards
        ]
        return json.dumps({"include": jobs})

    def gitlab(self) -> str:
        """A whole child pipeline."""
        return templating.yaml("gitlab.yml.jinja").render(pipeline=self)

    def run(self, shard: Shard) -> str:
        return self.line("run", *(cell.name for cell in shard.cells), *self._options(shard), "--on", self.runner)

    def cleanup(self) -> str:
        return self.line("cleanup", *self.options["cleanup"], "--on", self.runner)

    def report(self, *options: str) -> str:
        return self.line("report", *self.selection, *self.options["report"], "--on", self.runner, *options)

    def _options(self, shard: Shard) -> list[str]:
        return [*self.options["run"], "--max-cost", f"{shard.max_cost:.2f}"]


def github_workflow(history: bool = False, publish: bool = False, cells: Sequence[str] = (), prefix: str = "") -> str:
    """A whole workflow. With history it runs every night and keeps the results, which publishing needs too."""
    # In GitHub's expressions a quote is doubled.
    globs = " ".join(cells or [_EXAMPLE_CELLS]).replace("'", "''")
    template = templating.yaml("github.yml.jinja")
    return template.render(history=history or publish, publish=publish, cells=globs, prefix=prefix).rstrip()
