"""overlay.py FOLDER REQUEST: installs packages on top of this interpreter's own, and changes none of those.

FOLDER becomes a virtual environment that also sees the packages here. REQUEST is JSON: `install`, a list of
requirements, and `hold`, the versions that must stay as they are.
"""

import json
import site
import subprocess
import sys
import venv
from pathlib import Path
from typing import List

CONFLICT = 86
UNREACHABLE = 87
_CONFLICT_SIGNS = ("ResolutionImpossible", "conflicting dependencies", "Double requirement")
_UNREACHABLE_SIGNS = ("NewConnectionError", "ConnectTimeout", "ReadTimeout", "ProxyError", "connection broken")


def create(folder: Path) -> str:
    venv.create(str(folder), symlinks=True)
    own = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    [packages] = folder.glob("lib/python*/site-packages")
    lines = (f"import site; site.addsitedir({entry!r})\n" for entry in own or site.getsitepackages())
    (packages / "underneath.pth").write_text("".join(lines), encoding="utf-8")
    python = str(folder / "bin" / "python")
    if subprocess.call([python, "-c", "import pip"], stderr=subprocess.DEVNULL):
        subprocess.check_call([python, "-m", "ensurepip"])
    return python


def install(python: str, requirements: List[str], constraints: Path) -> int:
    options = ["--disable-pip-version-check", "--no-input", "--retries", "2", "--constraint", str(constraints)]
    pip = subprocess.run(
        [python, "-m", "pip", "install", *options, *requirements], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    sys.stdout.buffer.write(pip.stdout)
    output = pip.stdout.decode(errors="replace")
    if not pip.returncode:
        return 0
    if any(sign in output for sign in _UNREACHABLE_SIGNS):
        return UNREACHABLE
    return CONFLICT if any(sign in output for sign in _CONFLICT_SIGNS) else 1


def main() -> int:
    folder, request = Path(sys.argv[1]), json.loads(sys.argv[2])
    python = create(folder)
    constraints = folder / "constraints.txt"
    constraints.write_text("\n".join(request["hold"]), encoding="utf-8")
    failed = install(python, request["install"], constraints)
    # pip leaves a package alone when the version is the same, though the file that was named may hold other code.
    files = [it for it in request["install"] if it.split("[")[0].endswith(".whl")]
    return failed or (install(python, ["--no-deps", "--ignore-installed", *files], constraints) if files else 0)


if __name__ == "__main__":
    sys.exit(main())
