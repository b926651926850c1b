"""Chainer's images and checks."""

from functools import partial

from dlmatrix.matrix.catalog import common
from dlmatrix.matrix.catalog.framework import Framework
from dlmatrix.matrix.catalog.published import declare_images
from dlmatrix.matrix.catalog.wheels import chainer_wheels
from dlmatrix.matrix.model.check import Skip
from dlmatrix.matrix.model.image_uri import SAGEMAKER_CHAINER

_check = partial(common.builtin_check, "chainer")
_sagemaker = partial(_check, timeout=common.SAGEMAKER_SECONDS, untried_on=common.CPU_AND_GPU)

_THROUGH_TRAIN = "The image's `train` runs `mnist`, or with mpi `multinode-mnist`, on the `train` and `test` channels."

_CHECKS = [
    common.health("chainer", common.CPU_AND_GPU),
    # Alone it would rent a host, and turn a cell green in which Chainer was never run.
    common.entrypoint(
        "chainer",
        common.CPU_AND_GPU,
        Skip("no other check runs on this image's Python 3.5", versions="<5", from_aws=True),
    ),
    _check("mnist", "mnist.py", "The version is the cell's, and a small CNN reads 90% of held-out digits."),
    _check(
        "multinode-mnist",
        "multinode_mnist.py",
        "Under ChainerMN, two hosts each train on half of the digits. Their weights are equal, and read 90% of "
        "held-out digits.",
        backends="mpi",
        hosts=2,
        package="mpi4py",
    ),
    _sagemaker("sagemaker-mnist", "mnist.py", _THROUGH_TRAIN, launcher="train"),
    _sagemaker("sagemaker-mnist", "multinode_mnist.py", _THROUGH_TRAIN, launcher="train", backends="mpi", hosts=2),
    _sagemaker(
        "serve",
        "serving.py",
        "The image's `serve` answers /ping, and gives 100 inputs of 1x28x28 the scores that the model gave them "
        "before it was saved.",
        launcher="serve",
    ),
    _sagemaker(
        "sagemaker-endpoint",
        "serving.py",
        "As `serve`, on a real endpoint, which is deleted afterwards. Only with `--on sagemaker`.",
        launcher="endpoint",
    ),
]

CHAINER = Framework(
    name="chainer",
    title="Chainer",
    module="chainer",
    distributions=("chainer",),
    images=declare_images("chainer", _CHECKS, chainer_wheels, SAGEMAKER_CHAINER),
    checks=_CHECKS,
)
