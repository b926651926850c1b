"""uv_wrapper.py ARGUMENT...: runs uv in a job, and shows it the packages in the layers below the job's environment.

uv looks only in the environment's own folder, so `uv pip check` would check nothing, and `uv pip install` would
install the framework again. The layers' metadata lies in that folder while uv runs, and no longer, as Python would
find each package twice.
"""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path
from typing import List

from .distributions import installed_in, own_site_folders, site_folder
from .stubs import stub_files

_MARK = "from-a-layer"


def run_uv(arguments: List[str]) -> int:
    environment = Path(sys.prefix)
    site = site_folder(environment)
    own = installed_in([site])
    below = [one for name, one in installed_in(own_site_folders()).items() if name not in own and one.has_valid_version]
    for distribution in below:
        folder = site / (distribution.stem + ".dist-info")
        folder.mkdir(exist_ok=True)
        for name, text in [(_MARK, ""), *stub_files(distribution).items()]:
            (folder / name).write_text(text, encoding="utf-8")
    try:
        return subprocess.call([str(environment / "uv"), *arguments])
    finally:
        for mark in site.glob("*.dist-info/" + _MARK):
            shutil.rmtree(str(mark.parent), ignore_errors=True)


if __name__ == "__main__":
    with Path(sys.prefix, "pyvenv.cfg").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # or one call would remove what another is reading
        sys.exit(run_uv(sys.argv[1:]))
