"""The HTML report, in Chromium."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase

import pytest
from playwright.sync_api import expect, sync_playwright

from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.matrix.report import html
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.results.result import Case, Failure, HostResult, ImageContents, Phase, Status
from dlmatrix.matrix.results.result_set import ResultSet
from dlmatrix.runners.store.reader import ResultFolder
from tests.matrix.report.tools import tool
from tests.matrix.samples import DAY, DIGEST, WHEELS, check, minute, nightly, report_of, result_file
from tests.release.recorded import FIRST

pytestmark = pytest.mark.lab

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def browser():
    program = tool("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, and fails the test if it logs an error or asks for any other file."""
    contexts, complaints, path = [], [], tmp_path / "report.html"

    def show(text, address="", **options):
        path.write_text(text, encoding="utf-8")
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: request.url.startswith(tmp_path.as_uri()) or complaints.append(request.url))
        page.goto(path.as_uri() + address)
        return page

    yield show
    for context in contexts:
        context.close()
    assert complaints == []


@pytest.fixture(scope="module")
def fleet():
    """As EC2 would leave it."""
    fields = {
        "hosts": (HostResult("i-1", "4 x T4", "g4dn.12xlarge", "us-west-2", cost_usd=0.4),),
        "phases": (Phase("launch", minute(0), 60), Phase("pull", minute(1), 120)),
    }
    ddp = check("ddp", "failed", at=4, seconds=60, reason="CUDA out of memory", metrics={"images/s": 812.5})
    ddp = replace(ddp, cases=(Case("test_step", Status.FAILED, "CUDA out of memory"),))
    others = ["toy-2.1-cpu-gloo", "toy-2.9-cpu-gloo", "toy-2.10-cpu-gloo", "toy-2.10-gpu-nccl"]
    return html.render(
        report_of(
            result_file(ddp, cell="toy-2.1-gpu-nccl", fields=fields),
            result_file(ddp="passed", cell="toy-2.1-gpu-nccl", tested=WHEELS, at=1),
            *(result_file(smoke="passed", cell=name) for name in others),
        )
    )


def cell(page, name):
    return page.locator(f'.grid [href="#{name}"]')


def visible_cells(page):
    return [link.get_attribute("href").removeprefix("#toy-") for link in page.locator(".grid a:visible").all()]


def test_every_state_has_its_own_word_and_symbol(show, showcase):
    page = show(showcase.report("html"))
    shown = {link.get_attribute("href").rpartition("-")[2]: link.inner_text() for link in page.locator(".grid a").all()}
    own = ["failed", "error", "xfailed", "flaky", "xpassed", "passed"]
    assert {name: text[2:] for name, text in shown.items()} == {word: word for word in own} | {
        "notrun": "not run",
        "skipped": "n/a",
    }
    assert len({text[0] for text in shown.values()}) == 8


def test_a_click_shows_a_checks_output_as_text(show, showcase):
    page = show(showcase.report("html"))
    expect(page.locator("#panel:visible")).to_have_count(0)
    cell(page, "toy-1.0-cpu-failed").click()
    panel = page.locator("#panel:visible")
    expect(panel.locator(".check pre")).to_contain_text("</pre><script>window.hacked=1</script>")
    expect(panel.locator(".check dl")).to_contain_text("<i>loss</i>0.25")
    assert panel.locator(".timeline li span:first-child").all_inner_texts() == ["probe", "failed-check"]
    assert page.evaluate("[window.hacked, document.images.length, document.scripts.length]") == [None, 0, 2]


def test_a_cell_shows_each_thing_tested_with_digest_hardware_metrics_and_timeline(show, fleet):
    page = show(fleet)
    cell(page, "toy-2.1-gpu-nccl").click()
    page.reload()  # the address alone opens it
    image, wheels = page.locator("#panel:visible article").all()
    for text in (
        DIGEST,
        "g4dn.12xlarge, 4 x T4",
        "812.5",
        "failed test_step CUDA out of memory",
        "$0.40",
        "Likely cause: out of GPU memory",
    ):
        assert text in image.inner_text()
    assert "Python 3.11.7" in wheels.inner_text()
    axis = image.locator(".timeline span:nth-child(2)").first.bounding_box()
    bars = [bar.bounding_box() for bar in image.locator(".timeline i").all()]
    quarters = [[round(4 * span / axis["width"], 1) for span in (bar["x"] - axis["x"], bar["width"])] for bar in bars]
    assert quarters == [[0, 1], [1, 2], [3, 1]]


def test_without_scripts_the_grid_and_the_causes_remain(show, fleet):
    page = show(fleet, java_script_enabled=False)
    assert len(visible_cells(page)) == 5
    assert "out of GPU memory" in page.locator(".cause").inner_text()


def test_the_filter(show, fleet):
    page = show(fleet)
    for typed, left in [("2.1", ["2.1-cpu-gloo", "2.1-gpu-nccl"]), ("GPU smoke", ["2.10-gpu-nccl"]), ("zzz", [])]:
        page.get_by_role("searchbox").fill(typed)
        assert visible_cells(page) == left
    expect(page.locator("output")).to_have_text("Matching cells: 0")
    page.get_by_role("searchbox").fill("")
    page.get_by_role("button", name="failed").click()
    assert visible_cells(page) == ["2.1-gpu-nccl"]


def test_the_keyboard_alone(show, fleet):
    page = show(fleet)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("/", "Tab", "Tab", "Tab")
    expect(cell(page, "toy-2.1-cpu-gloo")).to_be_focused()
    press("ArrowRight", "ArrowDown", "Enter")
    expect(page.get_by_role("region", name="toy-2.10-gpu-nccl")).to_be_focused()
    press("Escape")
    expect(page.locator("#panel:visible")).to_have_count(0)
    expect(cell(page, "toy-2.10-gpu-nccl")).to_be_focused()


def test_a_phone_never_scrolls_sideways(show, showcase):
    page = show(showcase.report("html"), viewport={"width": 360, "height": 700}, has_touch=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    cell(page, "toy-1.0-cpu-failed").tap()
    assert page.locator("#panel:visible").evaluate("panel => panel.scrollWidth") <= 360
    page.get_by_role("button", name="Close").tap()
    expect(page.locator("#panel:visible")).to_have_count(0)


_CONTRASTS = """badges => badges.map(badge => {
    const luminance = colour => colour.match(/[\\d.]+/g).slice(0, 3)
        .map(part => part / 255).map(part => part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4)
        .reduce((sum, part, at) => sum + part * [0.2126, 0.7152, 0.0722][at], 0.05);
    const own = getComputedStyle(badge);
    const behind = own.backgroundColor === "rgba(0, 0, 0, 0)" ? getComputedStyle(document.body) : own;
    const ratio = luminance(own.color) / luminance(behind.backgroundColor);
    return Math.max(ratio, 1 / ratio);
})"""


def test_light_and_dark_differ_and_both_are_legible(show, showcase):
    page, backgrounds = show(showcase.report("html")), set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert min(page.locator(".grid .badge").evaluate_all(_CONTRASTS)) >= 4.5
    assert len(backgrounds) == 2


DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 800}
RED_CELLS = ("tensorflow-2.12-cpu-single", "pytorch-2.13-gpu-nccl", "chainer-5.0-cpu-single")


@pytest.fixture(scope="module")
def whole_matrix():
    """Every built-in cell, a few of them red. Each has the skipped checks that a real result would list."""

    def run(spec):
        name = spec.cell.name
        own = check("smoke", "failed", reason=f"KeyError: {name}") if name in RED_CELLS else check("smoke", "passed")
        fields = {"version": f"{spec.cell.version}.0+cpu", "cuda": "12.9", "driver": "575.1"}
        return result_file(own, cell=name, fields=fields, **{"mpi-launch": "skipped", "sagemaker-mnist": "skipped"})

    specs = CATALOG.specs()
    assert set(RED_CELLS) <= set(specs)
    return html.render(report_of(*map(run, specs.values())))


def shown_names(page):
    return page.locator(".grid a:visible").evaluate_all("links => links.map(link => link.hash.slice(1))")


def filtered(page, text):
    page.get_by_role("searchbox").fill(text)
    return shown_names(page)


def test_each_failed_case_has_its_traceback_under_a_rerun_line_that_can_be_copied(show, noisy_suite):
    page = show(html.render(noisy_suite), permissions=["clipboard-read", "clipboard-write"], viewport=DESKTOP)
    headings = page.locator(".cause summary strong").all_inner_texts()
    assert headings == ["assert 2 == 3", "KeyError: 'learning_rate'"]
    assert filtered(page, "test_settings") == ["toy-1.0-cpu-single"]
    assert filtered(page, "test_optional") == []
    filtered(page, "")
    cell(page, "toy-1.0-cpu-single").click()
    expect(page.locator("#panel pre:visible")).to_contain_text(["assert total == 3", 'settings["learning_rate"]'])
    expect(page.locator("#panel")).not_to_contain_text("Likely cause")
    assert page.locator("#panel .at").all_inner_texts() == page.locator(".cause .at").all_inner_texts()
    expect(page.locator("#panel .at").first).to_have_text("test_noisy.py:11: assert total == 3")
    assert page.locator("#panel .command").bounding_box()["y"] < 250
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    failed_cases = "test_noisy.py::test_sum test_noisy.py::test_settings"
    assert page.evaluate("navigator.clipboard.readText()").endswith(
        f"--check test_noisy --pytest-args '{failed_cases}'"
    )


def test_a_click_opens_on_the_badge_that_was_clicked_and_says_which_is_newer_and_what_differs(show):
    greens = dict.fromkeys("bcdefg", "passed")
    broken = result_file(**greens, a="failed", fields={"packages": {"numpy": "2.2.6"}})
    pinned = result_file(**greens, a="passed", tested=WHEELS, at=5, fields={"packages": {"numpy": "1.26.4"}})
    page = show(html.render(report_of(broken, pinned)))
    first = page.locator("#panel article").first

    page.locator(".grid .badge.failed").click()
    expect(first.locator(".check").first).to_contain_text("failed a")
    expect(first.locator(".comparison")).to_contain_text("older")
    expect(first.locator(".comparison")).to_contain_text("numpy 2.2.6 -> 1.26.4")
    page.locator(".grid .badge.passed").click()
    expect(first.locator(".comparison")).to_have_text("This is the newest result.")


def test_the_panel_has_a_boundary_for_each_case(show):
    def version(minor, *failing):
        cases = tuple(Case(name, Status.FAILED if name in failing else Status.PASSED) for name in ("early", "late"))
        unit = check("unit", "failed" if failing else "passed", cases=cases)
        return result_file(unit, cell=f"toy-2.{minor}-cpu-single", fields={"packages": {"toy": f"2.{minor}"}})

    report = report_of(version(0), version(1, "early"), version(2, "early", "late"))
    page = show(html.render(report), "#toy-2.2-cpu-single")
    expect(page.locator("#panel .boundaries li")).to_have_text(
        "late passes on toy 2.1 and fails on 2.2 (cpu, single). Packages that differ: toy 2.1 -> 2.2."
    )


def test_the_filter_does_what_each_word_suggests(show, whole_matrix):
    page, names = show(whole_matrix), set(CATALOG.specs())
    for typed, globs in {
        "pytorch 2.13 mpi": ["pytorch-2.13-*-mpi"],
        "sagemaker": [],
        "2.13.0": ["*-2.13-*"],
        "2.13.1": [],
        "pytorch-2.13-*": ["pytorch-2.13-*"],
        "FAILED": RED_CELLS,
        "pytorch-2.1": ["pytorch-2.1-*"],
        "pytorch 2.1 single": ["pytorch-2.1-*-single"],
    }.items():
        expected = {name for name in names for glob in globs if fnmatchcase(name, glob)}
        assert bool(expected) == bool(globs)
        assert set(filtered(page, typed)) == expected, typed


def test_enter_opens_the_only_hit_and_coming_back_keeps_the_filter(show, fleet, tmp_path):
    page = show(fleet)
    filtered(page, "2.9")
    page.keyboard.press("Enter")
    expect(page.locator("#panel-title")).to_have_text("toy-2.9-cpu-gloo")
    (tmp_path / "elsewhere.html").write_text("elsewhere")
    page.goto((tmp_path / "elsewhere.html").as_uri())
    for _ in range(2):
        page.go_back()
        expect(page.get_by_role("searchbox")).to_have_value("2.9")
        assert visible_cells(page) == ["2.9-cpu-gloo"]


def test_nothing_moves_under_a_double_click(show, whole_matrix):
    page = show(whole_matrix, viewport=DESKTOP)
    # The second lies where the panel opens.
    for name in ("pytorch-2.0-cpu-gloo", "pytorch-2.0-gpu-horovod"):
        cell(page, name).scroll_into_view_if_needed()
        before = cell(page, name).bounding_box()
        page.mouse.dblclick(before["x"] + 20, before["y"] + 10, delay=80)
        expect(page.locator("#panel:visible h2")).to_have_text(name)
        assert cell(page, name).bounding_box() == before
        page.keyboard.press("Escape")


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_in_a_large_matrix_the_bad_news_comes_first_and_headings_stay_in_view(show, whole_matrix, viewport):
    page = show(whole_matrix, viewport=viewport)
    for name in RED_CELLS:
        expect(page.locator(f'#failures [href="#{name}"]')).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]

    table = page.get_by_role("table", name="pytorch", exact=True)
    table.evaluate("table => table.parentElement.scrollIntoView()")
    table.locator("tbody tr").last.locator("a").first.focus()
    expect(table.locator("th.framework")).to_be_in_viewport()

    filtered(page, "failed")
    assert table.locator("th:visible").all_inner_texts() == ["pytorch", "gpu", "nccl", "2.13"]


def test_partial_looks_partial_and_old_looks_old(show):
    part = result_file(a="passed", cell="toy-2.0-cpu-single", at=670 * DAY, fields={"left_out": tuple("bcdefg")})
    page = show(html.render(report_of(result_file(a="passed"), part, now=minute(670 * DAY), unasked=13)))
    expect(page.locator("#verdict")).to_contain_text("2 of 15 cells ran (1 only in part)")
    badges = page.locator(".grid .badge")
    assert badges.all_inner_texts() == ["✓ passed\n22 months old", "◐ passed 1/7"]
    assert len(set(badges.evaluate_all("badges => badges.map(badge => getComputedStyle(badge).background)"))) == 2


def test_a_page_that_is_opened_long_after_says_so(show):
    page = show(html.render(report_of(result_file(a="passed"), now=minute(0))))
    for days, expected in [(0, ""), (40, "This page was made 40 days ago.")]:
        page.clock.set_fixed_time(minute(days * DAY))
        page.reload()
        expect(page.locator("#page-age")).to_have_text(expected)


def test_a_link_scrolls_to_its_cell_or_says_that_there_is_none(show, whole_matrix):
    page = show(whole_matrix, "#tensorflow-2.19-cpu-single", viewport=DESKTOP)
    expect(cell(page, "tensorflow-2.19-cpu-single")).to_be_in_viewport()
    expect(page.locator("#panel")).not_to_contain_text("12.9")
    page.evaluate("location.hash = 'pytorch-2.13-gpu-nccl'")
    expect(page.locator("#panel")).to_contain_text("CUDA12.9")
    page.evaluate("location.hash = 'pytorch-9.9-cpu-single'")
    expect(page.get_by_role("alert")).to_have_text("This report has no cell called pytorch-9.9-cpu-single.")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page.locator(".legend")).to_contain_text(re.compile("blank.*stacked", re.S))


@pytest.mark.parametrize(("width", "keys"), [(1280, ["ArrowRight", "ArrowLeft"]), (300, ["ArrowDown", "ArrowUp"])])
def test_arrows_cross_between_grids(show, width, keys):
    names = ["one-1.0-cpu-single", "two-1.0-cpu-single"]
    report = report_of(*(result_file(a="passed", cell=name) for name in names))
    page = show(html.render(report), viewport={"width": width, "height": 800})
    cell(page, names[0]).focus()
    for key, name in zip(keys, reversed(names), strict=True):
        page.keyboard.press(key)
        expect(cell(page, name)).to_be_focused()


def test_the_panel_shows_recent_runs_since_when_it_fails_and_plots(show):
    nights = [nightly(0, "passed"), nightly(1, "flaky"), nightly(2, "passed"), nightly(3, "failed", numpy="2.0")]
    report = Report(ResultSet.of(nights).only_latest(), lambda check, size: "")
    history = show(html.render(report), "#toy-1.0-cpu-single").locator("#panel .history")
    assert history.locator(".runs i").all_inner_texts() == ["✓", "↻", "✓", "✗"]
    expect(history).to_contain_text(re.compile("Failing since 2026-01-04.*numpy 1.26 -> 2.0.*a is flaky"))
    assert history.locator(".plots span").all_inner_texts() == ["a: seconds", "10 → 12", "a: images/s", "800 → 798"]
    heights = history.locator("polyline").first.evaluate("line => [...line.points].map(point => -point.y)")
    assert heights[0] < heights[1] < heights[2]


def test_stored_runs_on_the_labs_ec2_and_with_a_library(show):
    folder = ResultFolder.read(FIRST.results, FIRST.results)
    results = {file.result.cell: file.result for file in folder.files}
    page = show(html.render(Report(ResultSet.of(folder.files), folder.log_tail)), viewport=DESKTOP)
    expect(page.locator("#leftovers")).to_be_in_viewport()
    expect(page.locator("#leftovers")).to_contain_text("nox -s cleanup -- --run-id ec2-failed-teardown")
    expect(cell(page, "standin-1.0-gpu-nccl")).to_contain_text("T4")
    for name, words in {
        "rented-1.0-cpu-single": [results["rented-1.0-cpu-single"].tested.digest, "c5.large", "$0.01, estimated"],
        "rented-1.0-gpu-nccl": ["g4dn.12xlarge, 4 x T4", "could not provide GPUs"],
        "added-1.0-cpu-single": list(results["added-1.0-cpu-single"].tested.added),
    }.items():
        page.evaluate("name => { location.hash = name }", name)
        for text in words:
            expect(page.locator("#panel")).to_contain_text(text)


def test_a_metric_that_fell_reads_as_a_fall_and_all_plots_share_one_time_axis(show):
    def night(number, status, **metrics):
        failure = Failure("metric") if status == "failed" else None
        outcome = check("a", status, number * DAY, metrics=metrics, failure=failure)
        return replace(file := nightly(number, status), result=replace(file.result, checks=(outcome,)))

    nights = [night(0, "passed", speed=465), night(1, "passed", speed=61, loss=2), night(4, "failed", speed=73, loss=1)]
    page = show(html.render(report_of(*nights)), "#toy-1.0-cpu-single")

    speed, loss = (page.locator(".plots li", has_text=name) for name in ("a: speed", "a: loss"))
    expect(speed.locator("svg > title")).to_have_text("a: speed: from 465 to 73 in 3 runs")
    expect(speed.locator("circle title").last).to_have_text("73, 2026-01-05 00:00 UTC, commit 4444444")
    across = "dots => dots.map(dot => dot.cx.baseVal.value)"
    first, second, last = speed.locator("circle").evaluate_all(across)
    assert (last - first) / (second - first) == 4
    assert loss.locator("circle").evaluate_all(across) == [second, last]


def test_the_filter_takes_a_status_beside_a_check_for_that_checks_and_an_axis_as_it_is_typed(show):
    report = report_of(
        result_file(speed="failed", unit="passed", cell="toy-1.0-cpu-single", fields={"python": "3.11.7"}),
        result_file(speed="passed", unit="failed", cell="toy-2.0-cpu-single", fields={"python": "3.12.1"}),
        result_file(speed="flaky", unit="failed", cell="toy-3.0-cpu-single", fields={"python": "3.1.2"}),
    )
    page = show(html.render(report))
    for typed, versions in {
        "speed failed": ["1.0"],
        "failed unit": ["2.0", "3.0"],
        "toy speed passed": ["2.0"],
        "flaky": ["3.0"],
        "3.11": ["1.0"],
        "python 3.12": ["2.0"],
        "python 3.1": ["3.0"],
        "3.0": ["3.0"],
    }.items():
        assert filtered(page, typed) == [f"toy-{version}-cpu-single" for version in versions], typed


def test_slash_replaces_the_old_text_and_enter_or_down_goes_to_the_first_hit(show, fleet):
    page = show(fleet)
    filtered(page, "gpu")
    for key in ("Enter", "ArrowDown"):
        cell(page, "toy-2.10-gpu-nccl").focus()
        page.keyboard.type("/2.10")
        expect(page.get_by_role("searchbox")).to_have_value("2.10")
        page.keyboard.press(key)
        expect(cell(page, "toy-2.10-cpu-gloo")).to_be_focused()


def test_a_cell_whose_teardown_failed_is_marked_and_linked_and_its_command_can_be_copied(show):
    def rented(dollars, **fields):
        return {"hosts": (HostResult("i-1", "2 cores", "c5.large", cost_usd=dollars),), **fields}

    leaky = result_file(a="passed", fields=rented(0.5, leftovers=("i-1 is running.",), cleanup="dlmatrix cleanup"))
    clean = result_file(a="passed", cell="toy-2.0-cpu-single", at=1, fields=rented(0.25))
    page = show(html.render(report_of(leaky, clean)), permissions=["clipboard-read", "clipboard-write"])

    assert ["teardown failed" in text for text in page.locator(".grid a").all_inner_texts()] == [True, False]
    page.locator("#leftovers").get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "dlmatrix cleanup"
    expect(page.locator("#spending")).to_contain_text(f"{clean.result.run_id} $0.25, {leaky.result.run_id} $0.50")
    page.locator("#leftovers a").click()
    expect(page.locator("#panel-title")).to_have_text("toy-1.0-cpu-single")


def test_a_failure_that_began_on_the_day_of_the_last_pass_has_times(show):
    page = show(html.render(report_of(result_file(a="passed", at=60), result_file(a="failed", at=150))))
    expect(page.locator("#since")).to_contain_text(re.compile("since 2026-01-01 02:30 UTC.*on 2026-01-01 01:00 UTC"))


def test_a_cell_to_which_nothing_applies_is_in_no_count_of_cells(show):
    page = show(html.render(report_of(result_file(a="passed"), result_file(a="skipped", cell="toy-2.0-cpu-single"))))
    expect(page.locator("#verdict")).to_contain_text("1 of 1 cell ran")
    assert page.title() == "Compatibility: 1 cell: 1 passed; nothing applies to 1 more"


def test_the_page_says_how_the_newest_image_differs_from_the_one_before(show):
    def night(number, numpy, user):
        file = nightly(number, "passed", numpy)
        return replace(
            file, result=replace(file.result, contents=ImageContents(user=user, python_packages={"numpy": numpy}))
        )

    page = show(html.render(report_of(night(0, "1.24", "a"), night(1, "1.26", "app"), night(2, "2.0", "root"))))
    expect(page.locator("#images")).to_contain_text(re.compile("User: app -> root.*numpy 1.26 -> 2.0", re.S))
