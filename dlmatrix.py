"""A matrix runner for deep-learning stacks. This is the only module to import; the rest is internal."""

from matrix.check import Check, KnownIssue
from matrix.image import Image
from matrix.matrix import Matrix
from runners.sessions import register

__all__ = ["Check", "Image", "KnownIssue", "Matrix", "register"]
