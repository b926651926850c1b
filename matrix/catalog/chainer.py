"""Chainer's images and checks. Script paths count from `container_tests/`."""

from matrix.catalog.published import published_images
from matrix.check import Check
from matrix.registry import SAGEMAKER_CHAINER

IMAGES = published_images("chainer", {}, SAGEMAKER_CHAINER)

CHECKS: list[Check] = []
