"""outputs.py GLOBS: brings the files that a check has written in its folder to its output, so that they come back.

GLOBS has one on each line. Coverage data and JUnit files come without being named, and the paths in them
become those of the user's own project.
"""

import filecmp
import json
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Dict, Iterator, List

# A report may have any name. These are JUnit's and coverage's XML, and coverage's JSON, LCOV and data.
_REPORT = re.compile(
    rb"(<\?xml.{,400}?)?<(testsuites?|coverage)\b|\{\s*.meta.: \{\s*.(format|version).: .{,200}branch_coverage"
    rb"|(TN:\w*\n)?SF:|SQLite format 3.*coverage_schema|!coverage\.py:",
    re.DOTALL,
)


def is_report(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return bool(_REPORT.match(file.read(4096)))
    return False


def wanted(folder: Path, globs: List[str]) -> Iterator[Path]:
    for name, _, files in os.walk(str(folder)):
        candidates = [Path(name, file) for file in files if not file.endswith((".py", ".pyc"))]
        yield from (path for path in candidates if path.is_file() and is_report(path))
    for glob in globs:
        for path in folder.glob(glob):
            yield from filter(Path.is_file, [path, *path.rglob("*")])


def move_paths(report: Path, old: str, new: str) -> None:
    """Makes a report speak of the user's own files, which is what lets `coverage combine` put cells together."""
    data = report.read_bytes()
    if not data.startswith(b"SQLite"):
        report.write_bytes(data.replace(os.fsencode(old), os.fsencode(new)))
        return
    import sqlite3  # which a Python that wrote such a file has

    database = sqlite3.connect(str(report))
    try:
        with database:
            database.execute("UPDATE OR IGNORE file SET path = replace(path, ?, ?)", (old, new))
    except sqlite3.DatabaseError:
        pass  # it is not coverage's, and comes back as it is
    finally:
        database.close()


def _sources() -> Dict[str, str]:
    """Where the sources of each installed package of the project's are, as `use_installed.py` has noted."""
    path = Path(os.environ["DLMATRIX_JOB_ENVIRONMENT"], "sources.json")
    return json.loads(path.read_text()) if path.exists() else {}


def main(globs: List[str]) -> None:
    folder, environ = Path.cwd(), os.environ
    output = Path(environ["DLMATRIX_JOB_OUTPUT"])
    if environ.get("DLMATRIX_JOB_HOSTS", "1") != "1":
        output /= "host-" + (environ.get("DLMATRIX_JOB_NODE") or environ["GROUP_RANK"])
    copy = os.path.realpath(environ.get("DLMATRIX_JOB_COPY") or str(folder))
    sources = _sources() if environ.get("DLMATRIX_JOB_PROJECT") else {}
    for path in set(wanted(folder, globs)):
        if environ.get("DLMATRIX_JOB_PROJECT"):
            sent = Path(environ["DLMATRIX_JOB_PROJECT"], os.path.relpath(str(path), copy))
            if sent.is_file() and filecmp.cmp(str(sent), str(path), shallow=False):
                continue
        target = output / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(str(path), str(target))
        if environ.get("DLMATRIX_JOB_PROJECT") and is_report(path):
            for installed, source in sources.items():
                move_paths(target, installed, source)
            move_paths(target, copy, environ["DLMATRIX_JOB_ORIGINAL"])


if __name__ == "__main__":
    main(sys.argv[1].splitlines())
