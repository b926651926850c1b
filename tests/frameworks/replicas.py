"""Replicas of AWS's images: the Python and the packages of a row of `images.tsv`, as they were on the row's date.

Nothing is added to make a check pass. A replica has the published builds where AWS has its own, and the host's
programs and system libraries.
"""

import subprocess
from functools import cache

from uv import find_uv_bin

from container_tests.harness.pip_config import uv_variables
from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.matrix.catalog.published import name_of, published
from tests.frameworks.product import environment
from tests.frameworks.stacks import Stack

# These have to be compiled, or come from conda under a name that means something else on an index.
NOT_REPLICATED = {"horovod", "mpi4py", "deepspeed", "awsio", "opencv"}
# AWS patched this image for a year after it built it, and did not bring in NumPy 2, which its torch cannot use.
KEPT_FROM_THE_BUILD = {("pytorch", "1.13"): ["numpy<2"]}

NOXFILE = """
from dataclasses import replace

from dlmatrix import CATALOG, Matrix, register

[image] = (image for image in CATALOG.images if image.uri == {uri!r})
# One thread on any machine, since the code that inductor generates depends on their number.
checks = [replace(check, env=dict(check.env, OMP_NUM_THREADS="1")) for check in CATALOG.checks]
register(Matrix([replace(image, wheels={wheels!r}, python={python!r})], checks))
"""


def row_of(cell):
    uri = CATALOG.specs()[cell].image.uri
    [row] = (row for row in published() if row.uri == uri)
    return row


def replica_of(cell):
    """A stack with every package pinned."""
    row = row_of(cell)
    wanted = [package for package in row.packages if name_of(package) not in NOT_REPLICATED]
    wanted += KEPT_FROM_THE_BUILD.get((row.framework, row.series), [])
    return Stack(f"=={row.python}.*", _resolve("\n".join(wanted), row.python, row.date))


def write_noxfile(cell, folder):
    """A noxfile in which the replica stands in for the cell's image, and so has that image's known issues."""
    replica, path = replica_of(cell), folder / "noxfile.py"
    path.write_text(NOXFILE.format(uri=row_of(cell).uri, wheels=replica.wheels, python=replica.python_range))
    return path


@cache
def _resolve(requirements, python, date):
    variables = environment()
    variables |= uv_variables(variables)
    command = [find_uv_bin(), "pip", "compile", "-", "--no-header", "--no-annotate"]
    command += ["--python-version", python, "--exclude-newer", f"{date}T23:59:59Z"]
    resolved = subprocess.run(command, input=requirements, env=variables, capture_output=True, text=True)
    assert resolved.returncode == 0, resolved.stderr
    return tuple(resolved.stdout.split())
