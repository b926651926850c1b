"""The line that opens every format, and the two formats that are little more than that line."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from dlmatrix.matrix.report import badge, html, json_report, junit, markdown, terminal
from dlmatrix.matrix.report.headline import Headline
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.results.result import HostResult, Source, Tested
from dlmatrix.matrix.results.result_set import ResultSet, Unreadable
from tests.matrix.samples import (
    DAY,
    IMAGE,
    OLD_IMAGE,
    WHEELS,
    check,
    minute,
    on_gpu,
    report_of,
    result_file,
    store,
    with_library,
)
from tests.project import OwnNoxfile

SVG = "{http://www.w3.org/2000/svg}"


def line(*files, **options):
    report = report_of(*files, **options)
    return Headline.of(report).line(report.now)


def test_it_says_what_is_broken_how_much_ran_when_and_on_what():
    git = {"git": Source("0123456789", dirty=True)}
    assert line(on_gpu("T4", "failed", fields=git), result_file(a="passed", fields=git), unasked=13) == (
        "FAILED: toy-1.0-gpu-single (a on T4). 2 of 15 cells ran, 2026-01-01 00:00 UTC, "
        "on image sha256:bbbbbbbbbbbb, at commit 0123456 with uncommitted changes."
    )


@pytest.mark.parametrize(
    ("file", "unasked", "opening"),
    [
        (result_file(a="passed", b="skipped"), 0, "Passed. 1 of 1 cell ran,"),
        (result_file(a="passed"), 14, "No failure in what ran. 1 of 15 cells ran,"),
        (result_file(a="passed", fields={"left_out": "b"}), 0, "No failure in what ran. 1 of 1 cell ran (1 only in"),
        (result_file(a="xfailed"), 0, "Passed, but for known issues in 1 cell."),
        (result_file(a="error"), 0, "No verdict: toy-1.0-cpu-single (a)."),
        (result_file(a="skipped"), 0, "Nothing ran."),
    ],
)
def test_only_a_whole_pass_is_called_one(file, unasked, opening):
    assert line(file, unasked=unasked).startswith(opening)


def test_nor_is_a_pass_beside_a_file_that_cannot_be_read():
    report = Report(ResultSet.of([result_file(a="passed")], [Unreadable("x", "damaged")]), lambda check, size: "")
    assert Headline.of(report).line().startswith("1 result file could not be read.")
    assert "results unreadable" in badge.render(report)


def test_an_old_result_shows_its_age_even_beside_a_new_one():
    now, old = minute(670 * DAY), result_file(a="passed")
    assert "2026-01-01 00:00 UTC (22 months ago)" in line(old, now=now)
    new = result_file(a="passed", cell="toy-2.0-cpu-single", tested=OLD_IMAGE, at=670 * DAY)
    assert "2026-01-01 to 2027-11-02 (the oldest 22 months ago), on 2 images" in line(old, new, now=now)
    for render in (terminal.render, markdown.render):
        assert "22 months old: toy-1.0-cpu-single\n" in render(report_of(old, new, now=now)) + "\n"


def test_it_stays_short_however_much_is_broken():
    cells = [f"toy-1.{minor}-cpu-single" for minor in range(99)]
    text = line(*(result_file(cell=cell, **dict.fromkeys("abcdefg", "failed")) for cell in cells))
    assert "(a, b, c and 4 more) and 97 more." in text
    assert len(text) < 200


def test_every_format_opens_with_it():
    report = report_of(result_file(a="failed"))
    verdict = Headline.of(report).line()
    assert " ".join(terminal.render(report).split()).startswith(verdict)
    assert markdown.render(report).replace("\\", "").startswith(f"**{verdict}**\n")
    assert markdown.render_grid(report).replace("\\", "").startswith(f"{verdict}\n")
    assert list(json.loads(json_report.render(report)).items())[1] == ("verdict", verdict)
    assert ElementTree.fromstring(junit.render(report)).find(".//property").get("value") == verdict
    assert ElementTree.fromstring(badge.render(report)).findtext(f"{SVG}title") == verdict
    assert verdict in html.render(report).partition("</h1>")[2].partition("</p>")[0]


@pytest.mark.parametrize("render", [markdown.render_grid, badge.render])
def test_what_is_made_for_a_readme_is_dated_and_holds_nothing_private(render):
    failed = check("a", "failed", reason="secret", log="secret.log", rerun="secret", warnings=("secret",))
    fields = {"hosts": (HostResult("secret", "secret", cost_usd=7.77),), "leftovers": ("secret",)}
    file = result_file(failed, tested=with_library("secret"), fields=fields)
    text = render(report_of(file, log="secret", now=minute(9 * DAY)))
    assert "2026-01-01" in text
    assert not any(word in text for word in ("secret", "7.77", "results/", "registry.example.com", "ago"))


def test_the_grid_names_models_and_a_partial_pass_does_not_look_like_a_whole_one():
    partial = result_file(a="passed", tested=WHEELS, fields={"left_out": ("b",)})
    text = markdown.render_grid(report_of(partial, on_gpu("T4", "failed"), on_gpu("A100", "passed", 1)))
    assert "| toy | cpu single | gpu single |" in text
    assert r"| 1.0 | ◐ passed\* | ✗ **FAILED** (T4) |" in text


def test_a_badge_is_green_only_for_a_whole_pass():
    def look(*files, **options):
        svg = ElementTree.fromstring(badge.render(report_of(*files, **options)))
        return svg.findall(f".//{SVG}text")[1].text, svg.findall(f".//{SVG}rect")[-1].get("fill")

    looks = dict(
        [
            look(result_file(a="passed")),
            look(result_file(a="passed"), unasked=2),
            look(result_file(a="failed")),
            look(result_file(a="error")),
            look(result_file(a="xfailed")),
        ]
    )
    messages = ["1 of 1 passed", "1 of 3 passed", "1 of 1 failed", "1 of 1 with no verdict", "0 of 1 passed"]
    assert list(looks) == [f"{message}, 2026-01-01" for message in messages]
    assert len(set(looks.values())) == len(looks)


@pytest.mark.parametrize(("declared", "is_of_own_cells"), [(None, True), ("its own image", False)])
def test_a_report_of_one_image_counts_its_own_cells(tmp_path, declared, is_of_own_cells):
    ran = result_file(standalone="passed", cell="pytorch-2.13-cpu-single", tested=replace(IMAGE, declared=declared))
    idle = result_file(collectives="skipped", cell="pytorch-2.13-cpu-mpi", tested=Tested(declared="its own wheels"))
    store(tmp_path, ran, idle)
    coverage = json.loads(OwnNoxfile(tmp_path).dlmatrix("report", "--format", "json").stdout)["coverage"]

    assert coverage["ran"] == 1
    assert (coverage["cells"] <= 3) is is_of_own_cells
