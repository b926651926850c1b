"""A user's noxfile: the built-in checks with their limits lifted, so that a CPU runs any of them."""

from dataclasses import replace

from dlmatrix import Matrix, register
from dlmatrix.matrix.catalog import CATALOG

ANYWHERE = {"processors": "cpu", "versions": "", "unless": (), "package": None, "accelerator": None}
CHANGES = {
    "nccl-version": {"backends": "gloo"},
    "habana-suite": {"args": ["--silence", "10"]},
    "telemetry": {"retries": 0, "needs_input": ()},
}


def lift(check):
    if check.name == "telemetry":
        check = replace(check, args=[*check.args, "--patience", "5"])
    return replace(check, **ANYWHERE, **CHANGES.get(check.name, {}))


register(Matrix(CATALOG.images, [lift(check) for check in CATALOG.checks]))
