"""Python's minor versions: when each came out, and which of them this machine has."""

from __future__ import annotations

import shlex
from datetime import date
from typing import NamedTuple

from dlmatrix.runners.packages.uv_host import UvHost

OLDEST_MINOR = 6
_BEFORE_EACH_OCTOBER = {6: date(2016, 12, 23), 7: date(2018, 6, 27)}
_ABOUT_ITSELF = "import platform, sys; print('dlmatrix python', platform.python_version(), sys.executable)"


class Python(NamedTuple):
    """An interpreter on this machine."""

    version: str
    path: str


def minor_of(python: str) -> int:
    return int(python.split(".")[1])


def first_day_of(python: str) -> date:
    """A day by which this minor version was out. Since 3.8 there has been one each October."""
    minor = max(minor_of(python), OLDEST_MINOR)
    return _BEFORE_EACH_OCTOBER.get(minor) or date(2011 + minor, 10, 25)


def find_python(host: UvHost, request: str) -> Python | None:
    """The interpreter that uv takes for a version or a range, and downloads if it may."""
    wanted = shlex.quote(request)
    script = f"""
        cd / && python=$("$UV" python find --no-project --system {wanted} 2>/dev/null) &&
            exec "$python" -Ic {shlex.quote(_ABOUT_ITSELF)}
        "$UV" run --quiet --no-project --python {wanted} python -Ic {shlex.quote(_ABOUT_ITSELF)}
    """
    _, found, said = host.run(script, {}).output.rpartition("dlmatrix python ")
    return Python(*said.strip().split(" ", 1)) if found else None
