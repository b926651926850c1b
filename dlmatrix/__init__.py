"""A matrix runner for deep-learning stacks. This is the only module to import; the rest is internal."""

# an older Python cannot import the rest
import sys

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("dlmatrix needs Python 3.10 or later, so run it with a newer one than " + sys.version.split()[0] + ".")

from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.matrix.model.check import Check, KnownIssue
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.matrix import Matrix
from dlmatrix.matrix.model.metric import Metric
from dlmatrix.matrix.model.server import Server
from dlmatrix.runners.cli.register import register

__all__ = ["CATALOG", "Check", "Image", "KnownIssue", "Matrix", "Metric", "Server", "register"]


def main() -> None:
    """The `dlmatrix` command."""
    from dlmatrix.runners.cli.main import main

    main()
