"""A user's noxfile: the built-in checks with their limits lifted, so that a CPU runs any of them."""

from dataclasses import replace

from dlmatrix import Matrix, register
from matrix.catalog import CATALOG

ANYWHERE = {"processors": "cpu", "versions": "", "unless": (), "package": None, "accelerator": None}
CHANGES = {
    "nccl-version": {"backends": "gloo"},
    "habana-suite": {"args": ["--silence", "10"]},
    "telemetry": {"retries": 0},
}

checks = [replace(check, **ANYWHERE, **CHANGES.get(check.name, {})) for check in CATALOG.checks]
register(Matrix(CATALOG.images, checks))
