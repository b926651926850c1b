from dlmatrix.matrix.analysis.first_bad_version import boundaries
from dlmatrix.matrix.analysis.packages import describe_packages
from dlmatrix.matrix.model.axis import Axis
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.results.result import Case, RanOn, Status
from tests.matrix.samples import OLD_IMAGE, WHEELS, check, merge, result_file


def series(**statuses_by_minor):
    return [
        result_file(a=status, b=status, cell=f"toy-2.{minor[1:]}-cpu-single")
        for minor, status in statuses_by_minor.items()
    ]


def test_a_boundary_names_both_versions_and_the_packages_that_differ():
    before, after = {"numpy": "1.26", "six": "1", "x": "1"}, {"numpy": "2.0", "new": "3", "x": "1"}
    good = result_file(a="passed", cell="toy-2.9-cpu-single", fields={"packages": before})
    bad = result_file(a="failed", cell="toy-2.10-cpu-single", fields={"packages": after})
    [boundary] = boundaries(merge([bad, good]))
    assert str(boundary) == "a passes on toy 2.9 and fails on 2.10 (cpu, single)"
    listed = "numpy 1.26 -> 2.0, new 3 added, six 1 removed"
    assert describe_packages(boundary.packages) == f"Packages that differ: {listed}."


def test_a_boundary_steps_over_errors_and_says_where_it_ends():
    [boundary] = boundaries(merge(series(v0="passed", v1="flaky", v2="error", v3="failed", v4="failed", v5="passed")))
    assert str(boundary) == (
        "a, b pass on toy 2.1 and fail on 2.3, and pass again on 2.5 (cpu, single); no verdict on 2.2"
    )
    assert describe_packages(boundary.packages) == "The packages were not recorded."


def test_it_speaks_only_of_what_ran_and_names_the_gap():
    declared = [Cell.parse(f"toy-2.{minor}-cpu-{backend}") for minor in range(15) for backend in ("single", "gloo")]
    [boundary] = boundaries(merge(series(v9="passed", v13="failed")), declared)
    assert str(boundary) == "a, b pass on toy 2.9 and fail on 2.13 (cpu, single); no verdict on 2.10, 2.11, 2.12"


def test_a_failure_of_the_oldest_version_has_a_boundary_too():
    [boundary] = boundaries(merge(series(v0="failed", v13="passed", v14="xfailed")))
    assert str(boundary) == "a, b fail on toy 2.0 and pass on 2.13 (cpu, single)"


def test_each_case_has_its_own_boundary_with_its_own_packages():
    def version(minor, *failing):
        cases = tuple(Case(name, Status.FAILED if name in failing else Status.PASSED) for name in ("early", "late"))
        unit = check("unit", "failed" if failing else "passed", cases=cases)
        return result_file(unit, cell=f"toy-2.{minor}-cpu-single", fields={"packages": {"toy": f"2.{minor}"}})

    found = boundaries(merge([version(0), version(1, "early"), version(2, "early", "late")]))
    assert [(str(boundary), str(*boundary.packages)) for boundary in found] == [
        ("early passes on toy 2.0 and fails on 2.1 (cpu, single)", "toy 2.0 -> 2.1"),
        ("late passes on toy 2.1 and fails on 2.2 (cpu, single)", "toy 2.1 -> 2.2"),
    ]


def test_it_says_when_the_accelerator_may_be_to_blame_instead():
    good = result_file(check("a", "passed", ran_on=RanOn("gpu", "A100")), cell="toy-1.0-gpu-single")
    bad = result_file(check("a", "failed", ran_on=RanOn("gpu", "T4")), cell="toy-2.0-gpu-single")
    [boundary] = boundaries(merge([good, bad]))
    assert str(boundary).endswith("the accelerators differ too: A100 and T4")


def test_what_is_no_boundary():
    assert not boundaries(merge(series(v0="xfailed", v1="passed", v2="xfailed")))
    older_build = result_file(a="passed", b="passed", cell="toy-2.1-cpu-single", tested=OLD_IMAGE, at=-1)
    assert not boundaries(merge([older_build, *series(v0="passed", v1="failed")]))
    on_wheels = result_file(a="passed", cell="toy-1.0-cpu-single", tested=WHEELS)
    assert not boundaries(merge([on_wheels, *series(v0="failed")]))


def test_it_owns_up_to_other_scripts_and_lists_companions():
    def side(minor, status, scripts, cftime):
        outcome = check("a", status, scripts=scripts, companions={"cftime": cftime})
        return result_file(outcome, cell=f"toy-2.{minor}-cpu-single", fields={"packages": {"six": "1"}})

    [boundary] = boundaries(merge([side(0, "passed", "old", "1.6.4"), side(1, "failed", "new", "1.6.2")]))
    assert str(boundary).endswith("the check's own files differ too, so the version may not be the cause")
    assert describe_packages(boundary.packages) == "Packages that differ: cftime 1.6.4 -> 1.6.2."


def test_a_module_that_stops_importing_is_a_boundary():
    ran = (Case("a.py::one", Status.PASSED), Case("b.py::two", Status.FAILED))
    not_imported = (Case("a.py", Status.FAILED), Case("b.py", Status.FAILED))
    old = result_file(check("suite", "failed", cases=ran), cell="toy-1.0-cpu-single")
    new = result_file(check("suite", "failed", cases=not_imported), cell="toy-2.0-cpu-single")

    assert list(map(str, boundaries(merge([old, new])))) == ["a.py passes on toy 1.0 and fails on 2.0 (cpu, single)"]


def test_along_an_axis_cells_go_by_the_version_that_they_hold():
    def cell(value, held, status):
        parts = Cell("toy", "1.0", "cpu", "single", (Axis("idna", value),))
        return result_file(a=status, cell=parts.name, fields={"cell_parts": parts, "packages": {"idna": held}})

    cells = cell("2", "2.10", "passed"), cell("3", "3.22", "failed"), cell("3.9", "3.9", "passed")
    [boundary] = boundaries(merge(cells))
    assert (boundary.older.axes[0].value, boundary.newer.axes[0].value, boundary.recovers) == ("3.9", "3", None)
