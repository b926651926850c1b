"""Which of the things that a cell has tested still count, and which are history."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from dlmatrix.matrix.results.merged import MergedCell, ResultFile
from dlmatrix.matrix.results.ordering import maybe_newest
from dlmatrix.matrix.results.result import Kind, Status

Labels = tuple[str, ...]
# For what --with named: the labels of its newest revision. There are two if a date is in doubt.
Revisions = Mapping[Labels, set[Labels]]


def newest_revisions(files: Iterable[ResultFile]) -> Revisions:
    """Finds the revision of each --with that was tested last, in any cell."""
    by_source: dict[Labels, list[ResultFile]] = {}
    for file in files:
        tested = file.result.tested
        if tested.added and file.result.status is not Status.SKIPPED:
            by_source.setdefault(tested.sources, []).append(file)
    return {sources: {file.result.tested.added for file in maybe_newest(own)} for sources, own in by_source.items()}


def of_newest_revisions(builds: Sequence[MergedCell], revisions: Revisions) -> Iterator[MergedCell]:
    """Drops one cell's results of older revisions. Where those were all that it had, its checks have not run."""
    for line in _lines(builds):
        newest = revisions.get(line[0].tested.sources)
        if newest is None:
            yield from line
        elif current := [merged for merged in line if merged.tested.added in newest]:
            yield from current
        else:
            yield line[0].as_not_run(f"it ran only with an older revision than {', '.join(min(newest))}")


def newest_builds(builds: Sequence[MergedCell]) -> Iterator[MergedCell]:
    """Keeps one cell's newest image, and its newest wheels, with any later try that never got as far as them."""
    for line in _lines(builds):
        files = [file for merged in line for file in merged.files]
        confirmed = [file for file in files if file.result.tested.confirmed]
        newest = {id(file) for file in (*maybe_newest(files), *maybe_newest(confirmed))}
        for merged in line:
            if not merged.files or any(id(file) in newest for file in merged.files):
                yield merged


def _lines(builds: Sequence[MergedCell]) -> Iterable[list[MergedCell]]:
    """Gathers the builds that succeed one another: images, or wheels, with the same things added."""
    lines: dict[tuple[Kind, Labels], list[MergedCell]] = {}
    for merged in builds:
        lines.setdefault((merged.kind, merged.tested.sources), []).append(merged)
    return lines.values()
