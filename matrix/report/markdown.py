"""The report in GitHub's Markdown, small enough for a step summary, and its grid alone for a README."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from tabulate import tabulate

from dlmatrix.matrix.report.grid import SYMBOLS, WORDS, Grid, Mark, Square, grids, legend
from dlmatrix.matrix.report.headline import Headline
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.report.sections import FailureEntry, Section, sections
from dlmatrix.matrix.results.text import one_line, shortened

# GitHub drops a step summary of over 1 MiB, and says nothing.
MOST_BYTES = 1_000_000
_MOST_CHARACTERS = 2000  # of any one piece of text
_MOST_CELLS = 30
_MOST_PACKAGES = 40
_CUT = "*Cut short to fit a step summary. The HTML report holds everything.*"
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#$!@]|(?<=:)/|:(?=[a-z_]+:)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= )")


def render(report: Report) -> str:
    *parts, spending = sections(report, _MOST_PACKAGES)
    blocks = [f"**{escaped(Headline.of(report).line(report.now))}**"]
    if report.gate:
        blocks.append(f"**{escaped(str(report.gate))}**")
    blocks += [block for section in parts if section.urgent for block in _section(section)]
    blocks += ["## Compatibility", escaped(report.headline), *_tables(report)]
    blocks += [block for section in parts if not section.urgent for block in _section(section)]
    return within_limit(blocks, _section(spending))


def render_grid(report: Report) -> str:
    """The dated tables alone. They hold no log, path, cost or warning, any of which may be private."""
    return "\n\n".join(filter(None, [escaped(Headline.of(report).line()), *_tables(report)]))


def escaped(text: str) -> str:
    """The text on one line, with nothing in it that Markdown would take for markup."""
    return _MARKUP.sub(r"\\\g<0>", shortened(one_line(text), _MOST_CHARACTERS))


def listed(heading: str, entries: Iterable[str]) -> list[str]:
    """A heading and a block for each entry, or nothing if there are none."""
    items = [f"- {escaped(entry)}" for entry in entries]
    if not items:
        return []
    return [f"### {heading}", *items]


def within_limit(blocks: Sequence[str], ending: Sequence[str] = ()) -> str:
    """Joins the blocks. It drops whole ones from the end to fit, so that no fence or table is left open."""
    room = MOST_BYTES - sum(len(block.encode()) + 2 for block in [*ending, _CUT])
    kept = []
    for block in filter(None, blocks):
        room -= len(block.encode()) + 2
        if room < 0:
            kept.append(_CUT)
            break
        kept.append(block)
    text: list[str] = []
    for block in [*kept, *ending]:
        continues_list = bool(text) and block.startswith("- ") and text[-1].startswith("- ")
        text += ["\n" if continues_list else "\n\n", block]
    return "".join(text[1:])


def _tables(report: Report) -> list[str]:
    shown = grids(report.results)
    key = "; ".join(f"{word}: {meaning}" for word, meaning in legend(shown).items())
    return [*map(_table, shown), escaped(key)]


def _table(grid: Grid) -> str:
    headers = [escaped(grid.framework), *(escaped(f"{column.processor} {column.heading}") for column in grid.columns)]
    rows = []
    for version, squares in grid.rows.items():
        rows.append([escaped(version), *(_square(squares.get(column)) for column in grid.columns)])
    alignment = ["left", *["center"] * len(grid.columns)]
    table = tabulate(rows, headers, "pipe", disable_numparse=True, colalign=alignment)
    # Padding would make one changed square rewrite every line of a README's table.
    return re.sub(" {2,}", " ", table)


def _square(square: Square | None) -> str:
    if square is None:
        return ""
    return " / ".join(map(_mark, square.marks))


def _mark(mark: Mark) -> str:
    word = escaped(str(mark))
    if mark.status.is_red:
        word = f"**{word}**"
    if mark.models:
        word += f" ({escaped(', '.join(mark.models))})"
    return f"{mark.symbol} {word}"


def _section(section: Section) -> list[str]:
    if section.failures:
        return [block for failure in section.failures for block in _failure(failure)]
    return listed(section.heading, (entry.line(_MOST_CELLS, SYMBOLS) for entry in section.entries))


def _failure(failure: FailureEntry) -> Iterator[str]:
    yield f"### {WORDS[failure.status]} ({failure.extent}): {escaped(failure.heading)}"
    if failure.own_line:
        yield f"- At: {escaped(str(failure.own_line))}"
    yield f"- In: {escaped(failure.where(_MOST_CELLS))}"
    if failure.remedy:
        yield f"- Remedy: {escaped(failure.remedy)}"
    if failure.example:
        yield f"- {escaped(failure.example)}"
    if failure.excerpt:
        yield fenced("\n".join(failure.excerpt))
    if failure.rerun:
        yield fenced(one_line(failure.rerun), "sh")
    if failure.bisect:
        yield "To find what broke it:"
        yield fenced(one_line(failure.bisect), "sh")


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
