"""The report for a terminal of 80 columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from matrix.report.grid import Column, Grid, grids, legend
from matrix.report.text import printable
from matrix.survey import Survey

WIDTH = 80
_GAP = "  "
_NO_CELL = "."


def render(survey: Survey) -> str:
    blocks = [block for grid in grids(survey) for block in _grid_blocks(grid)]
    blocks.append("\n".join(f"{word}: {meaning}" for word, meaning in legend(survey).items()))
    blocks += [f"{path}: {why}" for path, why in survey.unreadable]
    return printable("\n\n".join(blocks))


def _grid_blocks(grid: Grid) -> Iterator[str]:
    texts = {
        column: ["/".join(map(str, grid.marks(version, column))) or _NO_CELL for version in grid.versions]
        for column in grid.columns
    }
    widths = {column: max(map(len, [*column, *texts[column]])) for column in grid.columns}
    margin = max(map(len, [grid.framework, *grid.versions]))
    for columns in _side_by_side(grid, widths, WIDTH - margin):
        processors = [it.processor for it in columns]
        rows = [[grid.framework, *(it if it not in processors[:at] else "" for at, it in enumerate(processors))]]
        rows.append(["", *(it.backend for it in columns)])
        sizes = [margin, *(widths[it] for it in columns)]
        rows.append(["-" * size for size in sizes])
        body = zip(grid.versions, *(texts[it] for it in columns), strict=True)
        rows += [list(row) for row in body if set(row[1:]) != {_NO_CELL}]
        yield "\n".join(_GAP.join(map(str.ljust, row, sizes)).rstrip() for row in rows)


def _side_by_side(grid: Grid, widths: Mapping[Column, int], room: int) -> list[list[Column]]:
    """As many columns to a block as fit, breaking between processors where that is enough."""

    def fits(columns: Sequence[Column]) -> bool:
        return sum(len(_GAP) + widths[it] for it in columns) <= room

    blocks: list[list[Column]] = []
    for columns in grid.processors.values():
        for piece in [columns] if fits(columns) else [[it] for it in columns]:
            if blocks and fits(blocks[-1] + piece):
                blocks[-1] += piece
            else:
                blocks.append(piece)
    return blocks
