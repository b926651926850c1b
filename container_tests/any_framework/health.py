"""Python has its compiled modules, every package imports and finds its libraries, and the framework's work."""

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Dict, List

from container_tests.any_framework import (
    environments,
    examination,
    findings,
    target_folders,
    workdir,
)
from container_tests.common import job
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


def search_as_from_the_workdir() -> None:
    """Has this process and its imports find the packages that the image's own command would."""
    for folder in map(str, target_folders.found_from_the_workdir()):
        if folder not in sys.path:
            sys.path.insert(1 + len(folders_in("PYTHONPATH")), folder)
            os.environ["PYTHONPATH"] += os.pathsep + folder


def main() -> None:
    search_as_from_the_workdir()
    imports = standard_imports()
    own = examination.examine_packages()
    imports.update(own.imports)
    frameworks = [name for name in {job.FRAMEWORK, "torch"} if imports.get(name)]
    report = findings.Report.of([*own.findings, *workdir.findings_of(frameworks)])._replace(
        imports=imports, lost_files=own.lost_files
    )
    if os.environ.get("DLMATRIX_JOB_RUNTIME") == "image":
        report = report.joined_with(environments.examine_below(Path("/"), own.present))
    (job.OUTPUT / "imports.json").write_text(json.dumps(report.imports, sort_keys=True))
    (job.OUTPUT / "deleted.json").write_text(json.dumps(report.lost_files, sort_keys=True))
    (job.OUTPUT / "other_packages.json").write_text(json.dumps(report.versions, sort_keys=True))
    for sentence in report.warnings:
        job.warn(sentence)
    # Never both, as a known issue of the Python would then excuse the packages too.
    faults = report.faults or faults_of_python(imports)
    if faults:
        sys.stdout.flush()
        sys.exit("FAILED: " + " Also, ".join(faults))  # not through `verdict`, whose NumPy may be what is broken
    importlib.import_module(f"container_tests.{job.FRAMEWORK}.libraries").main()


if __name__ == "__main__":
    main()
