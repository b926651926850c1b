"""Python has its compiled modules, every package imports and finds its libraries, and the framework's work."""

import importlib
import json
import os
import sys
import warnings
from typing import Dict, List, Sequence

from container_tests.any_framework import (
    causes,
    findings,
    importing,
    installed,
    misplaced,
    modules,
    overwritten,
    target_folders,
    unusable,
)
from container_tests.common import job
from container_tests.harness.distributions import canonical
from container_tests.harness.metadata_files import folders_in

# Python builds without these, and only says so in passing, when their libraries' headers are missing.
# Those that a server has no use for, such as readline and tkinter, are left out.
COMPILED_MODULES = {
    "_bz2": "libbz2",
    "_ctypes": "libffi",
    "_hashlib": "OpenSSL",
    "_lzma": "liblzma",
    "_sqlite3": "SQLite",
    "_ssl": "OpenSSL",
    "pyexpat": "Expat",
    "zlib": "zlib",
}


def standard_imports() -> Dict[str, bool]:
    """Whether each of Python's own compiled modules imports."""
    imports = dict.fromkeys(COMPILED_MODULES, False)
    for module in COMPILED_MODULES:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError:
            pass
        except ImportError as error:  # it is there, and its library is not
            print(f"import {module}: {error}")
        else:
            imports[module] = True
    return imports


def faults_of_python(imports: Dict[str, bool]) -> List[str]:
    """At most one sentence, which names all the standard modules that are missing."""
    missing = [module for module in COMPILED_MODULES if not imports[module]]
    if not missing:
        return []
    libraries = ", ".join(sorted({COMPILED_MODULES[module] for module in missing}))
    return [
        f"this Python cannot import {', '.join(missing)}. Install {libraries} and, if Python was built from source, "
        "build it again with their headers in place."
    ]


def conflicts_among(present: Dict[str, installed.Package]) -> List[installed.Conflict]:
    try:
        return installed.conflicts(present)
    except installed.CannotCompare:
        job.warn("The packages' requirements were not compared, as none of packaging, pip and setuptools is installed.")
        return []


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


def faults_of_packages(
    outcomes: Sequence[importing.Outcome],
    present: Dict[str, installed.Package],
    conflicts: Sequence[installed.Conflict],
    replaced: Sequence[overwritten.Overwritten],
) -> List[str]:
    """A sentence for each fault. What is less than a fault gets a warning."""
    shipped = set(map(canonical, os.environ.get("DLMATRIX_JOB_UNCHECKED", "").split()))
    found = list(overwritten.findings_of([outcome.module for outcome in outcomes], replaced))
    found += misplaced.findings_of(present)
    found += unusable.findings_of(present)
    found += findings.findings_of(outcomes, conflicts, shipped)
    for sentence in findings.sentences([finding for finding in found if not finding.is_fault]):
        job.warn(sentence)
    faults = [finding for finding in found if finding.is_fault]
    for output in {fault.error: fault.output for fault in faults}.values():
        print(output)
    return findings.sentences(faults)


def search_as_from_the_workdir() -> None:
    """Has this process and its imports find the packages that the image's own command would."""
    for folder in map(str, target_folders.found_from_the_workdir()):
        if folder not in sys.path:
            sys.path.insert(1 + len(folders_in("PYTHONPATH")), folder)
            os.environ["PYTHONPATH"] += os.pathsep + folder


def main() -> None:
    search_as_from_the_workdir()
    warnings.filterwarnings("ignore", module="_distutils_hack")  # setuptools's, when we look for pip's modules
    imports = standard_imports()
    present = installed.packages()
    conflicts = conflicts_among(present)  # before pip is looked for, after which setuptools no longer imports
    imports.update(dict.fromkeys(unusable.deleted_modules(present), False))
    outcomes = importing.examine(modules.modules_of(present, conflicts), job.FRAMEWORK)
    for outcome in outcomes:
        for module, errors in outcome.imports.items():
            # On a busy host, one that has run out of time may well import.
            if not any(error.startswith(causes.STOPPED) for error in errors):
                imports[module] = not errors
    (job.OUTPUT / "imports.json").write_text(json.dumps(imports, sort_keys=True))
    replaced = [*overwritten.overwritten_files(present.values()), *overwritten.hidden_files(present.values())]
    (job.OUTPUT / "deleted.json").write_text(json.dumps(unusable.lost_files(present, replaced), sort_keys=True))
    log_steps(outcomes)
    # Never both, as a known issue of the Python would then excuse the packages too.
    faults = faults_of_packages(outcomes, present, conflicts, replaced) or faults_of_python(imports)
    if faults:
        sys.stdout.flush()
        sys.exit("FAILED: " + " Also, ".join(faults))  # not through `verdict`, whose NumPy may be what is broken
    importlib.import_module(f"container_tests.{job.FRAMEWORK}.libraries").main()


if __name__ == "__main__":
    main()
