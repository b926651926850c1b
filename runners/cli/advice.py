"""What to tell a user whose own machine lacks the hardware for a cell."""

from __future__ import annotations

from collections.abc import Iterable

from dlmatrix.matrix.model.cell import MOVING_VERSIONS, Cell
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.cost import Lifetime, usd
from dlmatrix.matrix.planning.hardware import bundled_types
from dlmatrix.matrix.planning.plan import Allocation, allocate
from dlmatrix.runners.config.command_line import CommandLine


def hardware_advice(command: CommandLine, specs: Iterable[CellSpec], allocation: Allocation) -> str:
    """What the same checks would take on EC2, and the nearest cell that needs no accelerator."""
    advice = []
    if candidates := allocate(allocation.jobs, bundled_types()).candidates:
        cheapest = candidates[0]
        seconds = Lifetime.of(allocation.jobs, boot_seconds=0).expected_seconds
        cost = allocation.count * usd(cheapest.usd_per_hour, seconds)
        cells = list(dict.fromkeys(job.cell.name for job in allocation.jobs))
        session_and_cells = cells if len(cells) == 1 else ["run", *cells]
        model = ["--accelerator", allocation.jobs[0].model] if allocation.jobs[0].model else []
        line = command.line(*session_and_cells, "--on", "ec2", *model)
        advice.append(f"On EC2 it takes a {cheapest.name} ({cheapest.hardware}), about ${cost:.2f}: `{line}`.")
    if cell := _nearest_cpu_cell(specs, allocation):
        advice.append(f"For a cell that runs on any machine: `{command.line(cell.name, '--on', 'local')}`.")
    return " ".join(advice) or "Run it on a machine that has that."


def _nearest_cpu_cell(specs: Iterable[CellSpec], allocation: Allocation) -> Cell | None:
    wanted = allocation.jobs[0].cell
    backend = "single" if wanted.backend == "single" else "gloo"

    def likeness(cell: Cell) -> tuple[object, ...]:
        same_framework = cell.framework == allocation.image.framework
        is_fixed = cell.version not in MOVING_VERSIONS
        return same_framework, cell.version == wanted.version, cell.backend == backend, is_fixed, cell.row

    cells = [spec.cell for spec in specs if spec.cell.processor == "cpu" and spec.image.wheels]
    return max(cells, key=likeness, default=None)
