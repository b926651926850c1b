"""examination.py FOLDER REPORT: examines the packages of the Python that runs it, and reports on those in FOLDER."""

import json
import os
import sys
import warnings
from pathlib import Path
from typing import Dict, List, NamedTuple, Sequence

from container_tests.any_framework import (
    causes,
    findings,
    importing,
    installed,
    misplaced,
    modules,
    overwritten,
    unusable,
)
from container_tests.common import job
from container_tests.harness.distributions import canonical

_NOT_COMPARED = "the requirements' versions were not compared, as this Python has no packaging, pip or setuptools"


def log_steps(outcomes: Sequence[importing.Outcome]) -> None:
    """Lists every step that failed, as the optional ones get no warning."""
    for outcome in outcomes:
        for step, errors in [*outcome.imports.items(), *outcome.files.items()]:
            if errors:
                print(f"  {step}: {findings.in_one_line(errors[0])}")
    imports = sum(len(outcome.imports) for outcome in outcomes)
    files = sum(len(outcome.files) for outcome in outcomes)
    packages = len({outcome.module.package.name for outcome in outcomes})
    print(f"Tried {imports} modules and {files} compiled files of {packages} packages.")


class Examination(NamedTuple):
    """What was found of the packages that one Python has."""

    present: Dict[str, installed.Package]
    findings: List[findings.Finding]
    imports: Dict[str, bool]
    lost_files: Dict[str, List[str]]


def examine_packages() -> Examination:
    warnings.filterwarnings("ignore", module="_distutils_hack")  # setuptools's, when we look for pip's modules
    present = installed.packages()
    conflicts = installed.conflicts(present)  # before pip is looked for, after which setuptools no longer imports
    imports = dict.fromkeys(unusable.deleted_modules(present), False)
    outcomes = importing.examine(modules.modules_of(present, conflicts), job.FRAMEWORK)
    for outcome in outcomes:
        for module, errors in outcome.imports.items():
            # On a busy host, one that has run out of time may well import.
            if not any(error.startswith(causes.STOPPED) for error in errors):
                imports[module] = not errors
    log_steps(outcomes)
    replaced = [*overwritten.overwritten_files(present.values()), *overwritten.hidden_files(present.values())]
    shipped = set(map(canonical, os.environ.get("DLMATRIX_JOB_UNCHECKED", "").split()))
    found = list(overwritten.findings_of([outcome.module for outcome in outcomes], replaced))
    found += misplaced.findings_of(present)
    found += unusable.findings_of(present)
    found += findings.findings_of(outcomes, conflicts, shipped)
    if not installed.requirement_class():
        found.append(findings.about_folder(Path(sys.prefix), False, _NOT_COMPARED))
    return Examination(present, found, imports, unusable.lost_files(present, replaced))


def report_on(folder: Path) -> findings.Report:
    """Leaves out the packages that it shares with the cell's Python, as those of PYTHONPATH are."""
    examined = examine_packages()

    def is_inside(package: installed.Package) -> bool:
        return folder in (package.site, *package.site.parents)

    own = {name: package for name, package in examined.present.items() if is_inside(package)}
    tops = {name.partition(".")[0] for package in own.values() for name in modules.importable(package)}
    report = findings.Report.of([one for one in examined.findings if is_inside(one.package)])
    return report._replace(
        imports={name: works for name, works in examined.imports.items() if name.partition(".")[0] in tops},
        lost_files={name: paths for name, paths in examined.lost_files.items() if name in own},
        versions={name: package.version for name, package in own.items() if package.version},
    )


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(report_on(Path(sys.argv[1]))))
