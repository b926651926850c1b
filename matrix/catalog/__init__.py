"""The built-in matrix."""

from collections.abc import Sequence

from packaging.utils import canonicalize_name

from dlmatrix.matrix.catalog.chainer import CHAINER
from dlmatrix.matrix.catalog.framework import Framework
from dlmatrix.matrix.catalog.jax import JAX
from dlmatrix.matrix.catalog.pytorch import PYTORCH
from dlmatrix.matrix.catalog.serving import SERVERS
from dlmatrix.matrix.catalog.tensorflow import TENSORFLOW
from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.matrix import Matrix

FRAMEWORKS: dict[str, Framework] = {framework.name: framework for framework in (PYTORCH, TENSORFLOW, JAX, CHAINER)}
# Servers are tested only from outside, and have no wheels for a library to be tested on.
FRAMEWORKS_AND_SERVERS = FRAMEWORKS | SERVERS

CATALOG = Matrix(
    images=[image for framework in FRAMEWORKS_AND_SERVERS.values() for image in framework.images],
    checks=[check for framework in FRAMEWORKS_AND_SERVERS.values() for check in framework.checks],
).rooted(BUILT_IN_SCRIPTS)


def distributions_of(image: Image) -> Sequence[str]:
    """The names that the image's framework may be installed under, the usual one first."""
    if not image.package and image.framework in FRAMEWORKS:
        return FRAMEWORKS[image.framework].distributions
    return [canonicalize_name(image.package or image.framework)]
