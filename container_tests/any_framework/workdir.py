"""Files in the image's WORKDIR that take the place of Python's own modules, for a Python that is started there."""

import pkgutil
import subprocess
import sys
import sysconfig
from typing import Iterator, Sequence

from container_tests.any_framework.findings import Finding, about_folder, in_one_line, some_of
from container_tests.harness.metadata_files import folders_in


def findings_of(frameworks: Sequence[str]) -> Iterator[Finding]:
    """`frameworks` import from anywhere else. Many such names do no harm, as test.py does not, so this tries."""
    standard = {module.name for module in pkgutil.iter_modules([sysconfig.get_path("stdlib")])}
    for folder in folders_in("DLMATRIX_JOB_IMAGE_WORKDIR"):
        hiding = sorted(standard.intersection(module.name for module in pkgutil.iter_modules([str(folder)])))
        for framework in frameworks if hiding else []:
            command = [sys.executable, "-B", "-c", f"import {framework}"]
            tried = subprocess.run(command, cwd=str(folder), stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
            if tried.returncode:
                error = in_one_line(tried.stderr.decode(errors="replace").strip().rpartition("\n")[2])
                what = f"the WORKDIR {folder} has its own {some_of(hiding)}, which Python has too. Rename that"
                yield about_folder(folder, True, f"{what}. `import {framework}` fails there: {error}")
