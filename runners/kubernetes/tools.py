"""Files reach a pod through `tar` and `gzip`. An image that lacks them, as Amazon Linux's do, gets them from Python."""

from __future__ import annotations

import shlex

from dlmatrix.runners.hosts.base import Host
from dlmatrix.runners.kubernetes.manifests import NODE_FOLDER
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

TOOLS_FOLDER = f"{NODE_FOLDER}/tools"
_NO_PYTHON = 69
# Each knows only the calls that dlmatrix makes: `tar -xpf - -C DIR`, `tar -cf - PATH...` and `gzip -dc`.
_PROGRAMS = {
    "tar": """
import sys, tarfile
if sys.argv[1] == "-xpf":
    tarfile.TarFile.extraction_filter = staticmethod(lambda member, path: member)
    tarfile.open(fileobj=sys.stdin.buffer, mode="r|").extractall(sys.argv[4])
else:
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as tar:
        for path in sys.argv[3:]:
            tar.add(path)
""",
    "gzip": """
import gzip, shutil, sys
shutil.copyfileobj(gzip.GzipFile(fileobj=sys.stdin.buffer), sys.stdout.buffer)
""",
}


def missing_tools_script() -> str:
    """Puts a stand-in for each missing program in TOOLS_FOLDER."""
    lines = ["python=$(command -v python3 || command -v python)", f"mkdir -p {TOOLS_FOLDER}"]
    for name, source in _PROGRAMS.items():
        path, call = f"{TOOLS_FOLDER}/{name}", shlex.quote(f' -I -c {shlex.quote(source)} "$@"')
        write = f"""printf '#!/bin/sh\\nexec %s%s\\n' "$python" {call} >{path} && chmod 755 {path}"""
        lines.append(f'command -v {name} >/dev/null || [ -z "$python" ] || {{ {write}; }}')
    return "\n".join([*lines, f"command -v tar >/dev/null || exit {_NO_PYTHON}"])


def provide_tools(host: Host, image: str, cancel: CancelToken) -> None:
    if host.run(missing_tools_script(), cancel=cancel).code == _NO_PYTHON:
        raise NoVerdict(
            f"{image} has neither `tar` nor Python on its PATH, so no file can be sent to its pod. Add tar."
        )
