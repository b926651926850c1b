import json

import pytest

from dlmatrix.matrix.analysis.comparison import Comparison
from dlmatrix.matrix.report import comparison as changes
from dlmatrix.matrix.results.result import RanOn
from dlmatrix.matrix.results.result_set import ResultSet, Unreadable
from tests.matrix.report.tools import ask
from tests.matrix.samples import OLD_IMAGE, WHEELS, check, on_gpu, result_file, store


def compared(before, after, strict=False):
    comparison = Comparison.of(ResultSet.of(before), ResultSet.of(after), strict)
    return [change.kind.value for change in comparison.changes], comparison.passed


@pytest.mark.parametrize(
    ("before", "after", "shift", "passes"),
    [
        ("passed", "failed", "broke", False),
        ("passed", "xfailed", "broke", False),
        ("xfailed", "failed", "broke", False),
        ("passed", "error", "lost its verdict", False),
        ("failed", "error", "lost its verdict", True),
        ("failed", "passed", "fixed", True),
        ("xfailed", "xpassed", "fixed", True),
        ("error", "passed", "fixed", True),
        ("error", "failed", "appeared", False),
        (None, "passed", "appeared", True),
        ("skipped", "failed", "appeared", False),
        ("passed", None, "vanished", True),
        ("passed", "skipped", "vanished", True),
        ("passed", "flaky", None, True),
        ("failed", "failed", None, True),
        ("failed", "xfailed", None, True),
        ("error", "error", None, True),
    ],
)
def test_each_change_between_two_images(before, after, shift, passes):
    old = result_file(steady="passed", tested=OLD_IMAGE, **({"a": before} if before else {}))
    new = result_file(steady="passed", **({"a": after} if after else {}))
    assert compared([old], [new]) == ([shift] if shift else [], passes)


@pytest.mark.parametrize(
    ("before", "after", "hardware", "slowed"),
    [(10, 20, "T4", True), (100, 120, "T4", False), (0.1, 1, "T4", False), (10, 20, "K80", False)],
)
def test_slowing_takes_both_a_ratio_and_a_margin_on_the_same_hardware(before, after, hardware, slowed):
    old = [result_file(check("a", "passed", seconds=before, ran_on=RanOn("gpu", "T4")))]
    new = [result_file(check("a", "passed", seconds=after, ran_on=RanOn("gpu", hardware)))]
    assert compared(old, new) == (["slowed"] * slowed, True)
    assert compared(old, new, strict=True)[1] is not slowed


def test_an_old_failure_of_the_image_does_not_hide_a_new_one_on_wheels():
    before = [result_file(a="failed"), result_file(a="passed", tested=WHEELS)]
    assert compared(before, [result_file(a="failed"), result_file(a="failed", tested=WHEELS)]) == (["broke"], False)
    assert compared(before, [result_file(a="passed", tested=WHEELS)], strict=True) == (["vanished"], False)


def test_a_cell_in_which_nothing_ran_is_not_counted_as_compared():
    sides = ResultSet.of([result_file(a="passed")]), ResultSet.of([result_file(a="skipped")])

    assert "with 0 cells on both sides" in changes.conclusion(Comparison.of(*sides))


def test_a_pass_on_another_model_fixes_nothing_and_both_models_are_named():
    before, after = [on_gpu("T4", "failed")], [on_gpu("A100", "passed")]
    assert compared(before, after) == (["appeared"], True)
    assert compared(before, [*after, on_gpu("T4", "passed")])[0].count("fixed") == 1
    text = changes.table(Comparison.of(ResultSet.of(before), ResultSet.of(after)), lambda outcome: "")
    assert text.startswith("No regression, with 1 cell on both sides: 1 appeared.")
    assert "failed on T4 -> passed on A100" in text


@pytest.mark.parametrize("render", [changes.table, changes.in_markdown, changes.in_json])
def test_the_later_sides_warnings_are_shown(render):
    later = result_file(check("a", "passed", warnings=("Few ranks.",)), fields={"warnings": ("Old driver.",)})
    text = render(Comparison.of(ResultSet.of([result_file(a="passed")]), ResultSet.of([later])), lambda outcome: "")
    assert "toy-1.0-cpu-single/a: Few ranks." in text
    assert "toy-1.0-cpu-single: Old driver." in text


def test_a_later_file_that_cannot_be_read_is_no_pass():
    same = [result_file(a="passed")]
    comparison = Comparison.of(ResultSet.of(same), ResultSet.of(same, [Unreadable("x/result.json", "it is damaged")]))
    assert not comparison.passed
    assert "x/result.json: it is damaged" in changes.table(comparison, lambda outcome: "")


def test_the_packages_that_differ_are_listed():
    old = result_file(a="passed", tested=OLD_IMAGE, fields={"packages": {"numpy": "1.26"}})
    new = result_file(check("a", "failed", reason="<b>|"), fields={"packages": {"numpy": "2.0"}})
    text = changes.in_markdown(Comparison.of(ResultSet.of([old]), ResultSet.of([new])), lambda outcome: "")
    assert r"numpy 1.26 -\> 2.0" in text
    assert r"passed -\> failed (\<b\>\|)" in text


def test_two_real_runs(project):
    def run(folder, **scripts):
        project.checks.clear()
        for name, script in scripts.items():
            project.check(name, script)
        project.run("--results", folder)

    run("before", breaks="true", mends="false", goes="true", stays="true")
    run("after", breaks="echo \"No module named 'x'\"; false", mends="true", comes="true", stays="true")

    reply = ask(project, "compare", "before", "after", "--format", "json")
    found = {one["check"]: one["change"] for one in json.loads(reply.stdout)["changes"] if one["change"] != "slowed"}
    assert found == {"breaks": "broke", "mends": "fixed", "goes": "vanished", "comes": "appeared"}
    assert reply.returncode == 1
    text = " ".join(ask(project, "compare", "before", "after").stdout.split())
    assert "Broke toy-1.0-cpu-single/breaks: passed -> failed" in text
    assert "Likely cause: a module is missing: x" in text
    assert ask(project, "compare", "after", "after").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [(["a"], "Name two result folders"), (["a", "typo"], "There is no folder"), (["a", "b"], "cells in common")],
)
def test_bad_usage_is_explained(project, arguments, saying):
    store(project.folder / "a", result_file(a="passed"))
    store(project.folder / "b", result_file(a="passed", cell="other-1.0-cpu-single"))
    reply = ask(project, "compare", *arguments)
    assert reply.returncode == 1
    assert saying in reply.stderr


@pytest.mark.parametrize("name", ["health", "credentials"])
def test_a_longer_look_at_all_that_an_image_holds_is_no_regression(name):
    before, after = ([result_file(check(name, "passed", seconds=seconds))] for seconds in (45, 90))

    assert compared(before, after, strict=True) == ([], True)
