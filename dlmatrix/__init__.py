"""A matrix runner for deep-learning stacks. This is the only module to import; the rest is internal."""

from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.matrix.model.check import Check, KnownIssue
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.matrix import Matrix
from dlmatrix.matrix.model.metric import Metric
from dlmatrix.matrix.model.server import Server
from dlmatrix.runners.cli.sessions import register

__all__ = ["CATALOG", "Check", "Image", "KnownIssue", "Matrix", "Metric", "Server", "register"]


def main() -> None:
    """The `dlmatrix` command."""
    from dlmatrix.runners.cli.main import main

    main()
