"""TensorFlow's images and checks. Script paths count from `container_tests/`."""

from matrix.catalog.published import published_images
from matrix.check import Check

IMAGES = published_images("tensorflow", {})

CHECKS: list[Check] = []
