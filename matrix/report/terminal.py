"""The report for a terminal of 80 columns."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from tabulate import tabulate

from dlmatrix.matrix.report.grid import WORDS, Column, Grid, grids, legend
from dlmatrix.matrix.report.headline import Headline
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.report.sections import FailureEntry, Section, sections
from dlmatrix.matrix.results.result import Status
from dlmatrix.matrix.results.text import dollars, one_line, printable

WIDTH = 80
_NO_CELL = "."
_MOST_CELLS = 12
_MOST_PACKAGES = 12
_LETTERS = dict(zip(Status, "FExRX.-s", strict=True))  # as pytest shows its progress
_ANSI = {Status.FAILED: "1;31", Status.ERROR: "1;35", Status.PASSED: "32", Status.SKIPPED: "2", Status.NOT_RUN: "36"}
_COLOURS = {WORDS[status]: _ANSI.get(status, "33") for status in Status} | {"passed*": "36"}
_WORD = re.compile(rf"(?<=[ /])(passed\*|({'|'.join(WORDS.values())})\b)")


def render(report: Report, colour: bool = False, verbose: bool = False) -> str:
    parts = [section for section in sections(report, _MOST_PACKAGES) if verbose or not section.is_detail]
    blocks = [
        wrapped(Headline.of(report).line(report.now), indent=0),
        *(_section(section, verbose) for section in parts if section.urgent),
        *_grids(report, colour),
        *(_section(section, verbose) for section in parts if not section.urgent),
        wrapped(str(report.gate or ""), indent=0),
    ]
    return "\n\n".join(filter(None, blocks))


def end_of_run(report: Report) -> str:
    """What a run of several cells ends on: each cause once, then the grid, and last the verdict."""
    parts = [section for section in sections(report, _MOST_PACKAGES) if not section.is_detail]
    blocks = [
        *(_section(section, verbose=False) for section in parts if section.key != "not-run"),
        *_grids(report, colour=False),
        wrapped(Headline.of(report).line(), indent=0),
    ]
    return "\n\n".join(filter(None, blocks))


def _grids(report: Report, colour: bool) -> list[str]:
    shown = grids(report.results)
    tables = [printable(table) for grid in shown for table in _tables(grid)]
    if colour:
        tables = list(map(_coloured, tables))
    tally = report.headline
    if report.totals.usd:
        tally += f". Estimated cost: {dollars(report.totals.usd)}"
    key = [wrapped(f"{word}: {meaning}") for word, meaning in legend(shown).items()]
    return [*tables, "\n".join([wrapped(tally, indent=0), *key])]


def listed(heading: str, entries: Iterable[str]) -> str:
    """A heading over its entries, or nothing if there are none."""
    lines = list(map(wrapped, entries))
    if not lines:
        return ""
    return "\n".join([heading, *lines])


def wrapped(text: str, indent: int = 2) -> str:
    """Wraps at spaces only, so that names, paths and digests can be copied."""
    first, line = " " * indent, one_line(text)
    if len(first + line) <= WIDTH:
        return first + line
    return textwrap.fill(
        line,
        WIDTH,
        initial_indent=first,
        subsequent_indent=first + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _section(section: Section, verbose: bool) -> str:
    if section.failures:
        return "\n\n".join("\n".join(_failure(failure, verbose)) for failure in section.failures)
    return listed(section.heading, (entry.line(_MOST_CELLS, _LETTERS) for entry in section.entries))


def _failure(failure: FailureEntry, verbose: bool) -> Iterator[str]:
    yield wrapped(f"{WORDS[failure.status]} ({failure.extent}): {failure.heading}", indent=0)
    if failure.own_line:
        yield f"  At: {one_line(str(failure.own_line))}"
    yield wrapped(f"In: {failure.where(_MOST_CELLS)}")
    if failure.remedy:
        yield wrapped(f"Remedy: {failure.remedy}")
    if failure.example:
        yield wrapped(failure.example)
    # The user's own line and the error say more than the end of a library's traceback.
    if verbose or not failure.own_line:
        yield from (f"  | {line}" for line in failure.excerpt)
    if failure.log:
        yield f"  Log: {one_line(failure.log)}"
    if failure.rerun:
        yield f"  Rerun: {one_line(failure.rerun)}"
    if failure.bisect:
        yield f"  Bisect: {one_line(failure.bisect)}"


def _coloured(table: str) -> str:
    return _WORD.sub(lambda word: f"\x1b[{_COLOURS[word[0]]}m{word[0]}\x1b[0m", table)


def _tables(grid: Grid) -> list[str]:
    """Splits a grid into as few tables as fit the width, between processors where that is enough."""
    pieces = []
    for columns in grid.processors.values():
        if _fits(_table(grid, columns)):
            pieces.append(columns)
        else:
            pieces += [[column] for column in columns]
    blocks: list[list[Column]] = []
    for piece in pieces:
        if blocks and _fits(_table(grid, blocks[-1] + piece)):
            blocks[-1] += piece
        else:
            blocks.append(piece)
    return [_table(grid, columns) for columns in blocks]


def _fits(table: str) -> bool:
    return max(map(len, table.splitlines())) <= WIDTH


def _table(grid: Grid, columns: Sequence[Column]) -> str:
    headers = [grid.framework]
    for at, column in enumerate(columns):
        repeats = at > 0 and columns[at - 1].processor == column.processor
        headers.append(f"{'' if repeats else column.processor}\n{column.heading}")
    rows = []
    for version, squares in grid.rows.items():
        texts = {column: "/".join(map(str, square.marks)) for column, square in squares.items() if column in columns}
        if texts:
            rows.append([version, *(texts.get(column, _NO_CELL) for column in columns)])
    return tabulate(rows, headers, disable_numparse=True)
