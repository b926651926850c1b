"""The `list` command."""

from __future__ import annotations

from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import print_output


def main(invocation: Invocation) -> None:
    print_output("\n".join(spec.cell.name for spec in invocation.selected(default="*")))
