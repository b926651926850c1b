"""Results that each release really wrote open whole."""

import shutil
from collections import Counter
from functools import cache
from xml.etree import ElementTree

import pytest

from tests.release.recorded import FIRST, SECOND, Release, each

FORMATS = ("table", "markdown", "html", "junit", "json")
SUMMARIES = ("grid", "badge")
# A result's keys that a report repeats for its cell. The first release wrote only the first five.
CELL_KEYS = ("partial", "tested", "version", "driver", "cuda", "cell_parts", "git", "python", "warnings")

for_each_result = pytest.mark.parametrize(("release", "name"), each(Release.stored_results), ids=str)


def only(release):
    return pytest.mark.parametrize("release", [release], ids=str)


@pytest.fixture(scope="module")
def opened(new_user):
    """Gives a user who has a release's results, and their report in each format. Each release is opened once."""

    @cache
    def open_results(release):
        user = new_user()
        shutil.copytree(release.results, user.folder / "results")
        shutil.copytree(release.earlier_results, user.folder / "earlier")
        return user, {name: user.type("-s", "report", "--", "--format", name) for name in FORMATS + SUMMARIES}

    return open_results


@pytest.fixture
def stored(release):
    return release.stored_results()


@pytest.fixture
def user(opened, release):
    return opened(release)[0]


@pytest.fixture
def reports(opened, release):
    return opened(release)[1]


@pytest.fixture
def report(reports):
    return reports["json"].json()


def assert_holds(shown, stored):
    """Fails unless every stored value is shown. An object may have gained keys."""
    if isinstance(stored, dict):
        assert stored.keys() <= shown.keys()
        for key in stored:
            assert_holds(shown[key], stored[key])
    elif isinstance(stored, list):
        for shown_item, stored_item in zip(shown, stored, strict=True):
            assert_holds(shown_item, stored_item)
    else:
        assert shown == stored


def shown_cell(report, name):
    [cell] = [cell for cell in report["cells"] if cell["cell"] == name]
    return cell


def by_name(hosts):
    return sorted(hosts, key=lambda host: host["name"])


def shown_checks(report, result):
    """By name. Of a check that ran on several models a report shows one, and has the others in `elsewhere`."""
    checks = shown_cell(report, result["cell"])["checks"]
    if model := result.get("accelerator"):
        checks = [one for check in checks for one in [check, *check["elsewhere"]] if one["accelerator"] == model]
    return {check["name"]: check for check in checks}


@pytest.mark.parametrize(
    ("release", "count", "absent", "runners"),
    [(FIRST, 16, set(), {"local", "ec2", "sagemaker"}), (SECOND, 15, {"xpassed"}, {"local", "kubernetes", "slurm"})],
    ids=[str(FIRST), str(SECOND)],
)
def test_the_stored_results_are_all_there(stored, count, absent, runners):
    statuses = {check["status"] for result in stored.values() for check in result["checks"]}

    assert len(stored) == count
    assert statuses == {"failed", "error", "xfailed", "flaky", "xpassed", "passed", "skipped"} - absent
    assert {result["runner"] for result in stored.values()} == runners


def test_nothing_is_unreadable(report, stored):
    assert report["unreadable"] == []
    assert {cell["cell"] for cell in report["cells"]} == {result["cell"] for result in stored.values()}


@for_each_result
def test_the_report_gives_every_value_of_the_cell_and_its_hosts(report, stored, name):
    result = stored[name]
    shown = shown_cell(report, result["cell"])
    runs = [other for other in stored.values() if other["cell"] == result["cell"]]

    assert_holds(shown, {key: result[key] for key in CELL_KEYS if key in result})
    assert_holds(by_name(shown["hosts"]), by_name(host for run in runs for host in run["hosts"]))


@for_each_result
def test_the_report_gives_every_value_of_every_check_and_case(report, stored, name):
    result = stored[name]
    shown = shown_checks(report, result)

    for check in result["checks"]:
        # A report counts a log's path from where the command was typed.
        log = check["log"] and f"results/{result['run_id']}/{name}/{check['log']}"
        assert_holds(shown[check["name"]], check | {"log": log, "run_id": result["run_id"]})
    for left_out in result["left_out"]:
        assert shown[left_out]["status"] == "not run"


def test_the_summary_counts_cells_by_their_status(report):
    assert report["summary"] == Counter(cell["status"] for cell in report["cells"])


@pytest.mark.parametrize(
    ("release", "name", "logged"),
    [
        (FIRST, "statuses-1.0-cpu-single", "import absent_module"),
        (SECOND, "pods-1.0-cpu-single", "wrong sum"),
        (SECOND, "batch-1.0-cpu-single", "wrong sum"),
    ],
    ids=str,
)
def test_logs_are_found(report, stored, name, logged):
    assert logged in "\n".join(shown_checks(report, stored[name])["fails"]["log_tail"])


def test_cost_and_phases_are_all_counted(report, stored):
    seconds = {}
    for result in stored.values():
        for phase in result["phases"]:
            seconds[phase["name"]] = seconds.get(phase["name"], 0) + phase["seconds"]

    assert report["seconds"]["phases"] == pytest.approx(seconds, abs=0.01)
    assert report["cost_usd"] == pytest.approx(sum(result["cost_usd"] for result in stored.values()), abs=1e-5)


@only(FIRST)
def test_leftovers_are_shown(report, stored):
    assert stored["stuck-1.0-cpu-single"]["leftovers"]
    for leftover in stored["stuck-1.0-cpu-single"]["leftovers"]:
        assert any(leftover in shown for shown in report["leftovers"])


@only(FIRST)
def test_stored_packages_explain_a_boundary(report):
    [boundary] = [found for found in report["boundaries"] if found["first_bad"] == "drift-1.1-cpu-single"]

    assert (boundary["last_good"], boundary["recovers"]) == ("drift-1.0-cpu-single", "drift-1.2-cpu-single")
    assert_holds(boundary["packages"], [{"name": "six", "before": "1.16.0", "after": "1.17.0"}])


@only(SECOND)
def test_stored_axes_give_a_boundary_a_fix_and_a_cell_that_cannot_exist(report):
    old, new, impossible = (f"axes-1.0-cpu-single-py3.11-left{version}" for version in "123")
    along = {"axis": "left", "packages": [{"name": "left", "before": "1.0", "after": "2.0"}]}

    assert_holds(report["boundaries"], [{"last_good": old, "first_bad": new, "checks": ["old-api"], **along}])
    assert_holds(report["fixes"], [{"last_bad": old, "first_good": new, "checks": ["new-api"], **along}])
    assert [cell["cell"] for cell in report["cells"] if cell["impossible"]] == [impossible]


@only(SECOND)
def test_each_stored_model_has_its_status(report):
    assert shown_cell(report, "models-1.0-gpu-single")["accelerators"] == {"T4": "passed", "A100": "passed"}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_shows_every_framework_and_the_failures(reports, stored, name):
    reply = reports[name]

    assert reply.code == 0, reply.stderr
    text = reply.stdout.replace("\\", "")  # Markdown's escapes
    for word in {cell.partition("-")[0] for cell in stored} | {"absent_module", "test_fails"}:
        assert word in text


@only(SECOND)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_shows_axes_metrics_and_what_failed_on_a_cluster(reports, name):
    assert [word for word in ("left2", "py3.11", "samples/s", "wrong sum") if word not in reports[name].stdout] == []


def test_the_grid_has_every_framework_and_the_badge_is_a_picture(reports, stored):
    assert [reports[name].code for name in SUMMARIES] == [0, 0]
    for cell in stored:
        assert cell.partition("-")[0] in reports["grid"].stdout.replace("\\", "")
    assert ElementTree.fromstring(reports["badge"].stdout).tag.endswith("svg")


def test_junit_has_a_case_for_every_check(reports, stored):
    cases = ElementTree.fromstring(reports["junit"].stdout).iter("testcase")
    names = " ".join(f"{case.get('classname')}/{case.get('name')}" for case in cases)

    for result in stored.values():
        assert result["cell"] in names
        for check in result["checks"]:
            assert check["name"] in names


@only(FIRST)
def test_stored_results_can_be_compared(user):
    comparison = user.type("-s", "compare", "--", "earlier", "results", "drift-1.1-*", "--format", "json").json(code=1)

    assert comparison["unreadable"] == []
    assert_holds(comparison["changes"], [{"change": "broke", "cell": "drift-1.1-cpu-single", "check": "api"}])


@only(SECOND)
def test_stored_metrics_can_be_compared(user):
    comparison = user.type("compare", "earlier", "results", "speed-*", "slowed-*", "--format", "json").json(code=1)
    figures = {(one["cell"], one["metric"]["name"]): (one["before"], one["after"]) for one in comparison["metrics"]}

    assert_holds(comparison["changes"], [{"change": "broke", "cell": "slowed-1.0-cpu-single", "check": "measures"}])
    assert figures["speed-1.0-cpu-single", "rate"] == (101, 97)


def test_compare_sees_every_check_that_ran(user, stored):
    comparison = user.type("compare", "earlier", "results", "--format", "json").json(code=1)
    earlier = {path.name for path in user.folder.glob("earlier/*/*")}
    new = [result for result in stored.values() if result["cell"] not in earlier]
    ran = {
        (result["cell"], check["name"]) for result in new for check in result["checks"] if check["status"] != "skipped"
    }

    assert comparison["unreadable"] == []
    assert ran <= {(change["cell"], change["check"]) for change in comparison["changes"]}


@pytest.mark.parametrize("name", ["table", "markdown", "json"])
def test_results_are_no_regression_from_themselves(user, name):
    reply = user.type("compare", "results", "results", "--format", name)

    assert reply.code == 0, reply.stderr


@only(SECOND)
def test_the_results_of_both_releases_open_together(new_user, report):
    user = new_user()
    for release in (FIRST, SECOND):
        shutil.copytree(release.results, user.folder / "results" / release.commit)
    together = user.type("report", "--format", "json").json()

    assert together["unreadable"] == []
    assert len(together["cells"]) == len(FIRST.stored_results()) + len(report["cells"])
