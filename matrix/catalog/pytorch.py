"""PyTorch's images and checks. Script paths count from `container_tests/`."""

from functools import partial

from matrix.catalog.published import Wheels, published_images
from matrix.check import Check, KnownIssue, Skip

IMAGES = published_images(
    "pytorch",
    {
        "2.0": Wheels(">=3.9,<3.11", "torch==2.0.1 numpy==1.26.4 setuptools==69.5.1"),
        "2.13": Wheels(">=3.10", "torch==2.13.0 numpy"),
    },
)

_check = partial(Check, framework="pytorch", processors=["cpu", "gpu"])

_WITHOUT_MPI = [
    Skip("torch's mpi backend came with 1.11", backends="mpi", versions="<1.11"),
    Skip(
        "torch's mpi backend is broken in 2.0.0 (pytorch/pytorch#97507)", backends="mpi", versions="==2.0.0"
    ),
    Skip("the Training Compiler's torch has no mpi backend", backends="mpi", variants="trcomp"),
]
_MPI_NOT_BUILT = [
    KnownIssue(
        "doesn't have MPI built in", "upstream wheels have no mpi backend", backends="mpi", runtime="wheels"
    ),
    KnownIssue(
        "doesn't have MPI built in", "AWS's builds after 2.3 may have none", backends="mpi", versions=">=2.4"
    ),
]

CHECKS = [
    _check("standalone", "pytorch/standalone.py", processors=["cpu", "gpu", "hpu"]),
    _check("mnist", "pytorch/mnist.py", processors=["cpu", "gpu", "hpu"]),
    _check(
        "collectives",
        "pytorch/collectives.py",
        backends=["gloo", "nccl", "mpi"],
        unless=_WITHOUT_MPI,
        known_issue=_MPI_NOT_BUILT,
    ),
    _check("collectives", "pytorch/collectives.py", backends="hccl", processors="hpu"),
    _check(
        "ddp",
        "pytorch/ddp.py",
        backends=["gloo", "nccl", "mpi"],
        unless=_WITHOUT_MPI,
        known_issue=_MPI_NOT_BUILT,
    ),
    _check("uneven-gather", "pytorch/uneven_gather.py", backends=["gloo", "nccl"]),
]
