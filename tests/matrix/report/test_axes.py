"""Further axes and required models, in the grid, the boundaries, the gate and every format."""

import json

import pytest

from dlmatrix import Check, Image, Matrix
from dlmatrix.matrix.analysis.gate import Gate
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.axis import Axis
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.planning.plan import PlanOptions, make_plan
from dlmatrix.matrix.report import html, json_report, junit, markdown, terminal
from dlmatrix.matrix.report.grid import grids
from dlmatrix.matrix.results.result import BY_ACCELERATOR, BY_AXES, Tested
from dlmatrix.matrix.results.result_set import ResultSet
from dlmatrix.matrix.results.serialize import dumps, loads
from tests.matrix.samples import GPU_CELL, TAG, WHEELS, check, on_gpu, report_of, result_file

FORMATS = [terminal.render, markdown.render, html.render, junit.render, json_report.render]


def at(outcome, version="2.0", **axes):
    cell = Cell("toy", version, "cpu", "single", tuple(Axis(*pair) for pair in axes.items()))
    outcome = check("a", outcome) if isinstance(outcome, str) else outcome
    return result_file(outcome, cell=cell.name, tested=WHEELS, fields={"cell_parts": cell, "version": "2.16.0"})


SQUARE = [
    at(status, python=python, numpy=numpy)
    for python in ("3.10", "3.9")
    for numpy, status in (("2", "failed"), ("1.26", "passed"))
]


def test_the_last_axis_goes_across_and_the_others_down():
    [grid] = grids(report_of(*SQUARE).results)

    assert [column.heading for column in grid.columns] == ["single numpy1.26", "single numpy2"]
    assert {row: [str(squares[column].marks[0]) for column in grid.columns] for row, squares in grid.rows.items()} == {
        "2.0 py3.9": ["passed", "FAILED"],
        "2.0 py3.10": ["passed", "FAILED"],
    }
    assert list(grid.rows) == ["2.0 py3.9", "2.0 py3.10"]


def test_a_long_axis_goes_down_and_no_cell_is_lost():
    files = [at("passed"), *(at("passed", numpy=f"2.{minor}") for minor in range(12))]
    [grid] = grids(report_of(*files).results)

    assert (len(grid.columns), len(grid.squares)) == (1, 13)
    assert list(grid.rows)[-1] == "2.0 numpy2.11"


def test_a_moving_version_comes_last_with_the_real_one():
    [grid] = grids(report_of(at("passed", "latest"), at("passed", "2.10")).results)

    assert list(grid.rows) == ["2.10", "latest (2.16.0)"]


def test_a_boundary_is_found_along_the_axis_that_is_to_blame():
    assert list(map(str, report_of(*SQUARE).boundaries)) == [
        f"a passes on numpy 1.26 and fails on 2 (toy 2.0, cpu, single, Python {python})" for python in ("3.9", "3.10")
    ]


def test_versions_are_compared_only_at_the_same_values():
    assert not report_of(at("passed", "1.0", numpy="1"), at("failed", "2.0", numpy="2")).boundaries
    assert report_of(at("passed", "1.0", numpy="2"), at("failed", "2.0", numpy="2")).boundaries[0].axis == "version"


@pytest.mark.parametrize("render", FORMATS)
def test_every_format_names_the_cells_and_why_one_cannot_exist(render):
    hole = at(check("a", "skipped", reason="cannot exist: no wheels", skipped_by=BY_AXES), python="3.13", numpy="2")
    text = render(report_of(*SQUARE, hole))

    assert "toy-2.0-cpu-single-py3.9-numpy2" in text
    assert "cannot exist: no wheels" in text


def test_axes_are_data_in_a_result_and_in_the_report():
    stored = dumps(SQUARE[0].result)
    [cell] = json.loads(json_report.render(report_of(SQUARE[0])))["cells"]

    assert json.loads(stored)["cell_parts"] == cell["cell_parts"]
    assert loads(stored).cell_parts.axes == (Axis("python", "3.10"), Axis("numpy", "2"))


def gate(files, *models, architectures=()):
    matrix = Matrix([Image("toy", "1.0", "gpu", uri=TAG, architectures=architectures)], [Check("a", "a.py")])

    def plans(*asked):
        return make_plan(matrix.specs().values(), PlanOptions(runtime="image", accelerators=asked), ()).cells

    results = ResultSet.of(files).expecting(plans()).requiring(models, plans(*models))
    return Gate.of(results).passed, results


def without_code_for(model):
    skip = check("a", "skipped", 5, skipped_by=BY_ACCELERATOR)
    return result_file(skip, cell=GPU_CELL, tested=Tested(TAG), at=5, fields={"accelerator": model})


def test_a_pass_on_one_model_does_not_answer_for_another():
    assert gate([on_gpu("T4", "passed"), on_gpu("A100", "passed", 1)], "T4", "A100")[0]
    assert not gate([on_gpu("T4", "passed")], "T4", "A100")[0]
    assert not gate([], "T4")[0]


def test_a_host_that_never_came_is_made_up_for_only_on_its_model():
    never = on_gpu(None, "error", tested=Tested(TAG), fields={"accelerator": "A100"})

    assert not gate([never, on_gpu("T4", "passed", 1)])[0]
    assert gate([never, on_gpu("A100", "passed", 1)])[0]


def test_a_required_model_without_code_keeps_the_gate_shut():
    files = [on_gpu("A100", "passed"), without_code_for("T4")]
    passed, results = gate(files, "T4", "A100", architectures=["8.0"])

    assert not passed
    assert "no code for T4" in results.outcomes()[-1].check.reason
    assert gate(files, "A100", architectures=["8.0"])[0]


def test_that_one_model_has_no_code_does_not_excuse_the_cell():
    assert Gate.of(gate([without_code_for("T4")])[1]).obstacles == ["1 check did not run"]


def test_a_model_that_no_cell_runs_on_cannot_be_required():
    with pytest.raises(UsageError, match="None of these cells runs on Trainium"):
        gate([on_gpu("T4", "passed")], "Trainium")
