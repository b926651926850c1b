"""Writes docs/checks.md from the catalog, the record of runs and the timings: python -m tools.page"""

from pathlib import Path

from packaging.requirements import Requirement

from dlmatrix.container_tests.common import tolerances
from dlmatrix.matrix.catalog import CATALOG, FRAMEWORKS_AND_SERVERS
from dlmatrix.matrix.model.cell import Cell
from tools import record, repeat

PAGE = Path(__file__).parents[1] / "docs" / "checks.md"
TEMPLATE = Path(__file__).with_name("page.md")
TITLES = {name: framework.title for name, framework in FRAMEWORKS_AND_SERVERS.items()}


def table(headers, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [headers, ["---"] * len(headers), *rows])


def joined(values, separator=", "):
    return separator.join(dict.fromkeys(values))


def declarations(framework):
    """The framework's checks by name. One name may be declared once for each kind of hardware."""
    by_name = {}
    for check in FRAMEWORKS_AND_SERVERS[framework].checks:
        by_name.setdefault(check.name, []).append(check)
    return by_name


def processors(checks):
    return joined(check.accelerator or processor for check in checks for processor in check.processors)


def limits(check):
    if check.versions:
        yield f"Versions `{check.versions}`."
    if needed := [name for name in (check.package, *check.programs) if name]:
        yield "Where there is " + " and ".join(f"`{name}`" for name in needed) + "."
    if check.needs_input:
        yield "Needs " + " or ".join(f"`--{option}`" for option in check.needs_input) + "."
    if check.companions:
        yield f"Installs `{check.companions[0]}`."
    for package in check.ampere_for:
        yield f"An Ampere GPU or a later one is rented for `{package}`."
    for metric in check.metrics:
        yield f"[Metric](metrics.md): `{metric.name}`, within {metric.tolerance:.0%} of its baseline."
    if check.skips:
        yield "Skips: " + joined((skip.reason for skip in check.skips), "; ") + "."
    if check.known_issues:
        yield "Known issue: " + joined((issue.reason for issue in check.known_issues), "; ") + "."


def catalog_table(framework):
    rows = [
        (
            f"`{name}`",
            processors(checks),
            joined(backend for check in checks for backend in check.backends),
            checks[0].description,
            joined((limit for check in checks for limit in limits(check)), " "),
        )
        for name, checks in declarations(framework).items()
    ]
    return table(("Check", "Processors", "Backends", "Asserts", "Limits"), rows)


def versions(runs, framework, name, *outcomes):
    """The framework's versions on which the check has had one of these outcomes."""
    found = []
    for run in runs:
        cell = Cell.parse(run.cell)
        if (cell.framework, run.check) == (framework, name) and run.outcome in outcomes:
            found.append(cell.version if cell.processor == "cpu" else f"{cell.version} ({cell.processor})")
    return joined(found)


def evidence_table(runs, framework):
    columns = {
        "replica": "Passed on a replica",
        "passed": "Passed on other wheels",
        "on-cpu": "Passed, moved to the CPU",
        "stand-in": "Passed on a stand-in",
        "xfailed": "Met its known issue",
        "sabotaged": "Seen to fail",
    }
    rows = [
        (f"`{name}`", *(versions(runs, framework, name, outcome) or "-" for outcome in columns))
        for name in declarations(framework)
    ]
    return table(("Check", *columns.values()), rows)


def never_table(runs):
    """The checks without a single pass as declared, by the most that can be said for them."""
    meanings = {
        "on-cpu": "Ran on the real package, but never on their hardware",
        "stand-in": "Never met the vendor's package: ran only on a stand-in",
        None: "Never passed anywhere",
    }
    groups = {outcome: [] for outcome in meanings}
    for framework, title in TITLES.items():
        for name in declarations(framework):
            if not versions(runs, framework, name, *record.REAL):
                best = next((outcome for outcome in record.STAGED if versions(runs, framework, name, outcome)), None)
                groups[best].append(f"{title} `{name}`")
    rows = [(meanings[outcome], ", ".join(names)) for outcome, names in groups.items() if names]
    return table(("State", "Checks"), rows)


def unmet(runs, part):
    """The processors, or the backends, that are declared but have no pass."""
    met = {getattr(Cell.parse(run.cell), part) for run in runs if run.outcome in record.REAL}
    declared = (value for check in CATALOG.checks for value in getattr(check, f"{part}s"))
    return joined(f"`{value}`" for value in declared if value not in met) or "none"


def timings_table():
    rows = [(row.cell, f"`{row.check}`", row.passed, row.seconds, row.processor_seconds) for row in repeat.read()]
    return table(("Cell", "Check", "Passed", "Seconds", "Processor seconds"), rows)


def on_x86(wheels):
    for wheel in wheels:
        requirement = Requirement(wheel)
        if not requirement.marker or requirement.marker.evaluate({"platform_machine": "x86_64"}):
            yield wheel.partition(";")[0]


def wheels_table():
    cells = {}
    for spec in CATALOG.specs().values():
        if (image := spec.image).wheels:
            key = (f"{TITLES[image.framework]} {image.version}", image.python or "any", " ".join(on_x86(image.wheels)))
            cells.setdefault(key, []).append(image.processor)
    rows = [(name, joined(where), f"`{python}`", f"`{wheels}`") for (name, python, wheels), where in cells.items()]
    return table(("Version", "Processors", "Python", "Wheels"), rows)


def tolerances_table():
    every = [value for value in vars(tolerances).values() if isinstance(value, tolerances.Tolerance)]
    return table(
        ("For", "Share", "Ground"),
        [(one.used_for, f"{one.share:.0e}".replace("e-0", "e-"), one.ground) for one in every],
    )


def render():
    runs = record.read()
    return TEMPLATE.read_text().format(
        catalog="\n\n".join(f"### {title}\n\n{catalog_table(name)}" for name, title in TITLES.items()),
        evidence="\n\n".join(f"### Runs of {title}\n\n{evidence_table(runs, name)}" for name, title in TITLES.items()),
        unmet_processors=unmet(runs, "processor"),
        unmet_backends=unmet(runs, "backend"),
        never=never_table(runs),
        timings=timings_table(),
        wheels=wheels_table(),
        tolerances=tolerances_table(),
    )


if __name__ == "__main__":
    PAGE.write_text(render())
