"""Every state, and a check's worst output, in every format. `test_html.py` does the same for HTML."""

import json
import re
from dataclasses import replace
from functools import partial
from html import unescape
from xml.etree import ElementTree

import pytest
from junitparser import JUnitXml
from markdown_it import MarkdownIt

from dlmatrix.matrix.analysis.log_excerpt import CUT, last_error
from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.matrix.report import badge, html, json_report, junit, markdown, terminal
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.report.sections import time_and_cost
from dlmatrix.matrix.results.merged import ResultFile
from dlmatrix.matrix.results.result import Case, Failure, HostResult, Phase, RanOn, Source, Status
from dlmatrix.matrix.results.result_set import ResultSet, Unreadable
from tests.matrix.samples import DIGEST, GPU_CELL, IMAGE, WHEELS, check, minute, nightly, on_gpu, report_of, result_file

VERBOSE = partial(terminal.render, verbose=True)
RENDERERS = [VERBOSE, markdown.render, html.render, junit.render, json_report.render]
WORDS = {
    "failed": "FAILED",
    "error": "ERROR",
    "xfailed": "xfailed",
    "flaky": "flaky",
    "xpassed": "xpassed",
    "passed": "passed",
    "notrun": "not run",
    "skipped": "n/a",
}
SAID = "<b>bold</b> | `code` [link](http://127.0.0.1/) \ufffd ]]> &amp;"
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f]")


def no_logs(check, size):
    return ""


def as_html(text):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)


def test_the_showcase_has_every_state():
    assert set(WORDS) == {status.value.replace(" ", "") for status in Status}


def test_every_state_in_the_terminal(showcase):
    shown = {}
    for block in showcase.report("table").partition("\n\n7 cells")[0].split("\n\n")[1:]:
        _, backends, _, row = (re.split(r" {2,}", line)[1:] for line in block.splitlines())
        shown |= dict(zip(backends, row, strict=True))
    assert shown == WORDS


def test_every_state_in_markdown(showcase):
    table = ElementTree.fromstring(re.search("<table>.*</table>", as_html(showcase.report("markdown")), re.S)[0])
    head, row = (["".join(cell.itertext()) for cell in line][1:] for line in table.iter("tr"))
    assert {column.split()[1]: mark[2:] for column, mark in zip(head, row, strict=True)} == WORDS
    assert len({mark[0] for mark in row}) == len(WORDS)


def test_every_state_in_junit(showcase):
    document = JUnitXml.fromstring(showcase.report("junit").encode())
    cases = {case.name.removesuffix("-check"): case for suite in document for case in suite}
    assert {
        name: [(type(outcome).__name__, outcome.type) for outcome in case.result] for name, case in cases.items()
    } == {
        "failed": [("Failure", "failed")],
        "error": [("Error", "error")],
        "notrun": [("Error", "not run")],
        "xfailed": [("Skipped", "xfailed")],
        "skipped": [("Skipped", "skipped")],
        "flaky": [],
        "xpassed": [],
        "passed": [],
    }
    assert [cases[name].system_out.partition(":")[0] for name in ("flaky", "xpassed")] == ["flaky", "xpassed"]
    assert (document.tests, document.failures, document.errors, document.skipped) == (8, 1, 2, 2)


def test_every_state_in_json(showcase):
    report = json.loads(showcase.report("json"))
    assert report["summary"] == dict.fromkeys([status.value for status in Status], 1)
    for cell in report["cells"]:
        [only] = cell["checks"]
        assert cell["status"] == only["status"]
        assert cell["status"].replace(" ", "") == cell["cell"].rpartition("-")[2]


@pytest.mark.parametrize("style", ["table", "markdown", "html", "junit", "json"])
def test_no_format_passes_on_a_control_character(showcase, style):
    text = showcase.report(style)
    assert "red nul" in text
    assert not CONTROL.search(text)
    assert "\\u001b" not in text
    assert "\\u0000" not in text


def test_a_checks_words_stay_text_in_markdown(showcase):
    html = as_html(showcase.report("markdown"))
    assert SAID in unescape(re.search("<h3>FAILED.*</h3>", html)[0])
    assert "```\n| a | b |" in re.search("<pre>.*?</pre>", html, re.S)[0]
    assert not re.search("<(script|img|b|a)[ >]", html)
    assert html.count("<table>") == 1


def test_a_checks_words_stay_text_in_junit_and_json(showcase):
    failure = ElementTree.fromstring(showcase.report("junit")).find(".//failure")
    assert SAID in failure.get("message")
    assert "bad\ufffd\ufffd ]]>\n</pre><script>" in failure.text
    [failed] = [cell for cell in json.loads(showcase.report("json"))["cells"] if cell["status"] == "failed"]
    assert failed["checks"][0]["log_tail"][-1].endswith(SAID)


@pytest.mark.parametrize("render", [*RENDERERS, markdown.render_grid, badge.render])
def test_nothing_in_a_result_file_is_trusted(render):
    evil = "x\x1b[2J\x00\ud800<script>|"
    fields = {"packages": {evil: evil}, "leftovers": (evil,), "hosts": (HostResult(evil, evil, cost_usd=1),)}
    fields |= {"warnings": (evil,), "git": Source(evil, True), "version": evil, "python": evil}
    said = dict.fromkeys(["reason", "hardware", "log", "rerun"], evil)
    said |= {"warnings": (evil,), "ran_on": RanOn("gpu", evil)}
    failed = check(
        evil,
        "failed",
        cases=(Case(evil, Status.FAILED, evil, traceback=evil),),
        metrics={evil: evil, "loss": float("nan")},
        **said,
    )
    runs = [result_file(failed, fields=fields, cell=GPU_CELL, at=at) for at in range(2)]
    text = render(report_of(*runs, log=evil))
    assert not CONTROL.search(text.encode().decode())
    assert not re.search(r"\\u(001b|0000|d800)", text)
    if render in (markdown.render, html.render, junit.render, badge.render):
        assert "<script>|" not in (as_html(text) if render is markdown.render else text)


@pytest.mark.parametrize("render", RENDERERS)
def test_every_format_says_what_was_tested_left_behind_and_unreadable(render):
    leaky = result_file(
        check("a", "failed", reason="No module named 'x'"), fields={"leftovers": ("i-0abc is running.",)}
    )
    results = ResultSet.of(
        [leaky, result_file(a="passed", tested=WHEELS)], [Unreadable("shard7/result.json", "it is damaged")]
    )
    text = render(Report(results, lambda outcome, size: ""))
    for words in (DIGEST[:19], "3.11.7", "i-0abc is running", "shard7/result.json", "a module is missing: x"):
        assert words in text


@pytest.mark.parametrize("render", RENDERERS)
def test_every_format_shows_a_library_on_top_its_cases_and_what_was_reused(render):
    cases = (Case("adds", Status.PASSED), Case("divides", Status.FAILED, "by zero"))
    reused = check("smoke", "passed", reason="reused from run 7", reused_from="7", seconds=99)
    report = report_of(
        result_file(check("unit", "failed", cases=cases), reused, tested=replace(IMAGE, added=("mylib",)))
    )
    assert all(word in render(report).lower() for word in ("mylib", "adds", "divides", "reused"))
    assert report.totals.check_seconds == 0


@pytest.mark.parametrize("render", RENDERERS)
def test_every_format_shows_warnings_models_the_commit_and_a_date_that_is_wrong(render):
    fields = {"warnings": ("The driver is old",), "git": Source("0123abcdef", dirty=True)}
    warned = check("a", "passed", warnings=("Two ranks shared a core",), ran_on=RanOn("gpu", "L40S"))
    runs = [result_file(warned, cell=GPU_CELL, fields=fields), on_gpu("A100", "passed", at=90, tested=WHEELS)]
    text = " ".join(render(report_of(*runs, now=minute(1))).split())
    for words in ("The driver is old", "Two ranks shared a core", "L40S", "A100", "0123abc", "01:30 UTC, which is in"):
        assert words in text
    assert "uncommitted changes" in text or '"dirty": true' in text


def test_a_warning_goes_with_the_result_that_was_replaced():
    old = result_file(check("a", "passed", warnings=("Few ranks",)), fields={"warnings": ("Old driver",)})
    assert not report_of(old, result_file(a="passed", at=1)).warnings


@pytest.mark.parametrize("render", RENDERERS)
def test_every_format_tells_a_real_suites_failures_by_their_own_errors(render, noisy_suite):
    text = " ".join(unescape(render(noisy_suite)).replace("\\", "").split())
    assert "a module is missing" not in text
    for words in ("KeyError: ", 'settings["learning_rate"]', "assert 2 == 3", "assert total == 3"):
        assert words in text


@pytest.mark.parametrize("render", RENDERERS)
def test_a_long_error_is_whole_and_a_cut_is_marked(render):
    error = "ValueError: " + "x" * 400 + " end"
    log = "".join(f"step {step}\n" for step in range(100)) + "y" * 9000 + f"\n{error}\n"
    failed = check("a", "failed", reason=f"exited: {last_error(log)}", failure=Failure("exit", 1, last_error(log)))
    text = render(report_of(result_file(failed), log=log))
    assert error in text
    assert re.search(r"y(…|\\u2026|&#8230;)", text)
    if render is not json_report.render:
        assert CUT.strip("[]") in text


@pytest.mark.parametrize("render", [VERBOSE, markdown.render, html.render])
def test_the_formats_for_people_show_history_and_boundaries(render):
    nights = [nightly(0, "passed"), nightly(1, "flaky"), nightly(2, "failed", numpy="2.0")]
    report = Report(ResultSet.of([*nights, nightly(2, "passed", cell="toy-2.0-cpu-single")]).only_latest(), no_logs)
    text = " ".join(unescape(render(report)).replace("\\", "").split())
    for words in ("Failing since 2026-01-03", "numpy 1.26 -> 2.0", "1 time in 3 runs", "fails on toy 1.0 and passes"):
        assert words in text
    assert ".RF toy" in text or "✓↻✗" in re.sub("<[^>]*>", "", text)


def test_json_has_the_history_too():
    nights = [nightly(0, "passed"), nightly(1, "failed", numpy="2.0")]
    [history] = json.loads(json_report.render(report_of(*nights)))["history"]
    assert [run["status"] for run in history["runs"]] == ["passed", "failed"]
    assert history["failing"][0]["packages"] == [{"name": "numpy", "before": "1.26", "after": "2.0"}]


def test_without_latest_an_older_builds_failure_counts_and_is_called_that():
    text = terminal.render(report_of(*(nightly(night, "passed" if night else "failed") for night in range(9))))
    assert "In: toy-1.0-cpu-single (a in an older build)" in text
    assert "5 of them. With --latest they are only" in " ".join(text.split())


def test_a_known_issue_excuses_its_cases_in_junit():
    cases = (Case("divides", Status.FAILED),)
    document = ElementTree.fromstring(
        junit.render(report_of(result_file(check("a", "xfailed", cases=cases), check("b", "failed", cases=cases))))
    )
    assert [document.get(total) for total in ("tests", "failures", "skipped")] == ["4", "2", "2"]


def test_the_grid_shows_both_of_two_things_and_marks_a_partial_cell():
    report = report_of(result_file(a="failed"), result_file(a="passed", tested=WHEELS, fields={"left_out": ("b",)}))
    assert terminal.render(report).split("\n\n")[1].splitlines()[3].split() == ["1.0", "FAILED/passed*"]


def test_the_whole_catalog_fits_80_columns_with_the_grid_before_the_details():
    cells = CATALOG.specs()
    text = terminal.render(
        report_of(*(result_file(a="xpassed", cell=cell, fields={"left_out": ("b",)}) for cell in cells))
    )
    assert max(map(len, text.splitlines())) <= 80
    assert text.partition(f"{len(cells)} cells:")[0].count("xpassed*") == len(cells)


def test_colour_adds_nothing_but_colour():
    report = report_of(result_file(a="failed"))
    coloured = terminal.render(report, colour=True)
    assert "\x1b[1;31mFAILED\x1b[0m" in coloured
    assert re.sub(r"\x1b\[[\d;]+m", "", coloured) == terminal.render(report)


def test_markdown_fits_a_step_summary_and_says_when_it_was_cut():
    checks = [check(f"c{number}", "failed", reason=f"fault {number}") for number in range(200)]
    text = markdown.render(report_of(result_file(*checks), log=("語" * 290 + "\n") * 15))
    assert 900_000 < len(text.encode()) < 2**20
    assert re.search(r"<em>Cut short[^<]*</em></p>\n<h3>Time and cost", as_html(text))


def test_a_shared_host_is_counted_once_and_superseded_runs_still_cost():
    fields = {"phases": (Phase("pull", minute(0), 90),), "hosts": (HostResult("i-1", "", "g5.xlarge", cost_usd=0.25),)}
    first, again = result_file(check("a", "failed", seconds=3), fields=fields), result_file(a="passed", at=1)
    beside = ResultFile(replace(first.result, cell="toy-1.0-cpu-gloo"), "elsewhere")
    time, _, cost, by_run = time_and_cost(report_of(first, beside, again))
    assert time == "Time, summed over 2 runs: checks 6.0 s, pull 1 min 30 s"
    assert cost == "Estimated cost: $0.50 (g5.xlarge $0.50)"
    assert by_run == f"By run, the newest first: {first.result.run_id} $0.50"
