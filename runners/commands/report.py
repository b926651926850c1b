"""The `report` session."""

from __future__ import annotations

from matrix.report import terminal
from matrix.survey import Survey
from runners.commands.output import deliver
from runners.invocation import Invocation
from runners.results import Results


def main(invocation: Invocation) -> None:
    results = Results.read(invocation.settings.results, invocation.folder)
    deliver(invocation.settings, terminal.render(Survey.of(results.records, results.unreadable)))
