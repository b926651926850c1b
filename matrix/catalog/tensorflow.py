"""TensorFlow's images and checks."""

from functools import partial

from dlmatrix.matrix.catalog import common
from dlmatrix.matrix.catalog.framework import Framework
from dlmatrix.matrix.catalog.published import declare_images
from dlmatrix.matrix.catalog.releases import declare_releases
from dlmatrix.matrix.catalog.wheels import tensorflow_builds, tensorflow_wheels
from dlmatrix.matrix.model.check import KnownIssue, Skip

# Addons' compiled operators fit one TensorFlow each, and its metadata does not say which.
# fmt: off
_ADDONS = {
    "2.0": "0.6.0",   "2.1": "0.9.1",   "2.2": "0.10.0",  "2.3": "0.11.2",
    "2.4": "0.12.1",  "2.5": "0.13.0",  "2.6": "0.14.0",  "2.7": "0.15.0",
    "2.8": "0.16.1",  "2.9": "0.17.1",  "2.10": "0.18.0", "2.11": "0.19.0",
    "2.12": "0.20.0", "2.13": "0.21.0", "2.14": "0.22.0", "2.15": "0.23.0",
}
# fmt: on

_ADDONS_ON_2_0 = [
    KnownIssue(signature, "the only Addons for 2.0 requires tensorflow-gpu 2.0.0", versions="==2.0.*")
    # Beside `tensorflow` it installs, and beside another `tensorflow-gpu` it conflicts.
    for signature in ("replaced the TensorFlow under test", "depends on tensorflow-gpu==2.0.0")
]
_ADDONS_WITHOUT_CUDA = common.fault_of_aws(
    "operators do not load in a TensorFlow that was built without CUDA",
    "AWS's CPU images hold tensorflow-cpu, in which Addons' compiled operators do not load",
    versions=">=2.1",
    processors="cpu",
)
_NO_PKG_RESOURCES = common.fault_of_aws(
    "No module named 'pkg_resources'",
    "AWS last built 2.19 with a setuptools that has no pkg_resources, which TensorBoard imports",
    versions="==2.19.*",
)
_NO_LZMA = KnownIssue(
    "this Python cannot import _lzma. Install liblzma and",
    "AWS's GPU images before 2.1 build Python without liblzma's headers",
    versions="<2.1",
    processors="gpu",
    from_aws=True,
)

_check = partial(common.builtin_check, "tensorflow")
_horovod = partial(_check, backends="horovod", versions=">=2.0", package="horovod")

_MULTIWORKER = (
    "`MultiWorkerMirroredStrategy` reduces exactly. Training lowers the loss, and leaves equal variables on "
    "every worker. With nccl, NCCL has really started."
)

_CHECKS = [
    common.health("tensorflow", ["cpu", "gpu", "hpu"], known_issue=_NO_LZMA),
    common.entrypoint("tensorflow", ["cpu", "gpu", "hpu"]),
    common.credentials("tensorflow"),
    _check(
        "standalone",
        "standalone.py",
        "The version is the cell's. Matmul, its gradient and a convolution give known values on the cell's "
        "device: as a graph on 1.x, and eagerly since.",
        processors=["cpu", "gpu", "hpu"],
    ),
    _check(
        "mnist",
        "mnist.py",
        "A small CNN reads 90% of held-out digits, and gives the same scores once saved and loaded.",
        processors=["cpu", "gpu", "hpu"],
    ),
    _check(
        "opencv",
        "opencv.py",
        "PNG, JPEG and video files read back as written. Converting, resizing and warping give known pixels, which "
        "then feed a tensor.",
        versions=">=2.0",
        package="opencv",
    ),
    _check(
        "tensorboard",
        "summaries.py",
        "TensorBoard reads scalars back from the event file, and its command starts a server that serves them. A "
        "profile is written, with the op that ran.",
        versions=">=2.0",
        package="tensorboard",
        known_issue=_NO_PKG_RESOURCES,
    ),
    _check(
        "addons",
        "addons.py",
        "An Addons layer trains, and a compiled Addons operator gives known values.",
        versions=">=2.0",
        unless=Skip("Addons ended with TensorFlow 2.15", versions=">=2.16", optional="addons"),
        companions=["tensorflow-addons", "typeguard<3", "packaging"],
        companion_by_version={series: f"tensorflow-addons=={pin}" for series, pin in _ADDONS.items()},
        known_issue=[*_ADDONS_ON_2_0, *_ADDONS_WITHOUT_CUDA],
        timeout=300,
    ),
    _check(
        "dataservice",
        "dataservice.py",
        "A dispatcher and two workers, each in its own process, deliver every element once per worker.",
        args="parallel_epochs",
        versions=">=2.4",
    ),
    _check(
        "dataservice-distribute",
        "dataservice.py",
        "The same service, in a distributed epoch, delivers every element exactly once.",
        args="distributed_epoch",
        versions=">=2.4",
    ),
    common.telemetry("tensorflow", "tensorflow", first_with_imdsv2="2.7.4"),
    _horovod(
        "horovod",
        "horovod_training.py",
        "All-reduce gives known values. Training lowers the loss, and leaves equal weights on every rank. "
        "`horovodrun` starts.",
    ),
    _horovod(
        "keras-horovod-fp32",
        "keras_horovod.py",
        "Keras computes in float32. Its fit lowers the loss, and leaves equal weights on every rank.",
        args="float32",
        processors=["gpu"],
    ),
    _horovod(
        "keras-horovod-amp",
        "keras_horovod.py",
        "As `keras-horovod-fp32`, but Keras computes in float16.",
        args="float16",
        processors=["gpu"],
        versions=">=2.1",
    ),
    _check("multiworker", "multiworker.py", _MULTIWORKER, versions=">=2.4", processors=["cpu"], backends="ring"),
    _check(
        "multiworker",
        "multiworker.py",
        _MULTIWORKER,
        versions=">=2.4",
        processors=["gpu"],
        backends="nccl",
        launcher="processes",
    ),
    common.habana_suite("tensorflow"),
]

TENSORFLOW = Framework(
    name="tensorflow",
    title="TensorFlow",
    module="tensorflow",
    distributions=(
        *("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tensorflow-aarch64", "tensorflow-cpu-aws"),
        *("tensorflow-macos", "tensorflow-rocm", "intel-tensorflow", "tf-nightly", "tf-nightly-cpu", "tf-nightly-gpu"),
    ),
    images=[
        *declare_images("tensorflow", _CHECKS, tensorflow_wheels),
        *declare_releases("tensorflow", tensorflow_builds, "opencv-python-headless"),
    ],
    checks=_CHECKS,
)
