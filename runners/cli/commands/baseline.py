"""The `baseline` command."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

from dlmatrix.matrix.analysis.baseline import Baseline, doubts, samples_of
from dlmatrix.matrix.analysis.named_image import ImageNames
from dlmatrix.matrix.analysis.request import Request
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.selection import select_cells
from dlmatrix.matrix.results.merged import MergedCheck
from dlmatrix.matrix.results.result_set import ResultSet
from dlmatrix.matrix.results.text import count, printable
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import chosen_format, write_output
from dlmatrix.runners.config.parsers import read_baseline
from dlmatrix.runners.store.reader import ResultFolder


def main(invocation: Invocation) -> None:
    """Writes what the passing runs measured. An --output that exists keeps its figures for all else."""
    settings = invocation.settings
    chosen_format(settings, "baseline")
    earlier = _earlier_baseline(settings.output)
    folder = ResultFolder.read(settings.results, invocation.folder)
    samples = samples_of(_runs(folder, invocation))
    if not samples:
        raise UsageError(
            f"Of these results in {settings.results}, no check that passed has a Metric. "
            "Run one that declares metrics=[Metric(...)], such as the built-in `bandwidth`."
        )
    baseline = Baseline(earlier.entries | Baseline.of(samples).entries)
    write_output(settings, baseline.text())
    notes = [f"Warning: {doubt}" for doubt in doubts(samples)]
    notes += [f"Warning: {path} was left out: {why}" for path, why in folder.unreadable]
    if settings.output:
        kept = len(baseline.entries) - len(samples)
        notes.insert(0, f"Wrote {count(len(samples), 'figure')} to {settings.output}, and kept {kept:,} that it had.")
    for note in notes:
        print(printable(note), file=sys.stderr)


def _earlier_baseline(output: Path | None) -> Baseline:
    if not (output and output.is_file() and output.stat().st_size):
        return Baseline({})
    try:
        return read_baseline(output)
    except ValueError as error:
        raise UsageError(f"{output} is no baseline, and was left as it is: choose another --output. {error}") from None


def _runs(folder: ResultFolder, invocation: Invocation) -> Iterator[MergedCheck]:
    """Every run of each check that the arguments ask about, and not only the newest as in a report."""
    settings = invocation.settings
    cells = select_cells({file.cell for file in folder.files}, invocation.patterns or ["*"])
    mark = Request(ImageNames(settings.image)).mark
    results = ResultSet.of(folder.files, now=datetime.now(timezone.utc), cells=cells, mark=mark)
    if settings.latest:
        results = results.only_latest()
    for file in sorted((file for merged in results.merged for file in merged.files), key=lambda file: file.ended):
        yield from (MergedCheck.of(check, file) for check in file.result.checks if settings.names(check.name))
