"""JAX's releases and checks. AWS publishes no image of it for CPUs or GPUs."""

from functools import partial

from dlmatrix.matrix.catalog import common
from dlmatrix.matrix.catalog.framework import Framework
from dlmatrix.matrix.catalog.releases import declare_releases
from dlmatrix.matrix.catalog.wheels import jax_builds
from dlmatrix.matrix.model.check import Check

_VERSIONS = ">=0.4.38"  # JAX's interfaces change quickly, and the scripts have met no earlier one
_check = partial(common.builtin_check, "jax", versions=_VERSIONS)


def _distributed(name: str, script: str, description: str) -> list[Check]:
    """JAX connects CPUs with gloo, and GPUs with NCCL alone. Its ranks need no torchrun."""
    check = partial(_check, launcher="processes", versions=">=0.6")  # which brought jax.shard_map
    return [
        check(name, script, description, processors=[processor], backends=backend)
        for processor, backend in (("cpu", "gloo"), ("gpu", "nccl"))
    ]


_CHECKS = [
    common.health("jax", common.CPU_AND_GPU, versions=_VERSIONS),
    common.entrypoint("jax", common.CPU_AND_GPU),
    common.credentials("jax"),
    _check(
        "standalone",
        "standalone.py",
        "The version is the cell's. Matmul under `jit`, its `grad`, a `vmap` and a convolution give known values on "
        "the cell's device, and arrays survive a round trip through NumPy.",
    ),
    _check(
        "mnist",
        "mnist.py",
        "A small network, trained with `jit` and `grad`, reads 90% of held-out digits, and gives the same scores from "
        "a checkpoint.",
    ),
    common.opencv("jax"),
    *_distributed(
        "collectives",
        "collectives.py",
        "Across processes, `psum`, `all_gather` and `ppermute` give exact results on every rank.",
    ),
    *_distributed(
        "data-parallel",
        "data_parallel.py",
        "On a batch that is sharded across processes, the gradient equals one process's, the loss falls, and the "
        "weights are equal on every rank.",
    ),
]

JAX = Framework(
    name="jax",
    title="JAX",
    module="jax",
    distributions=("jax",),
    images=declare_releases("jax", jax_builds, companions=""),
    checks=_CHECKS,
    core="jaxlib",  # TensorFlow 2.12 brings jax without it
    cuda_plugin="jax-cuda",
)
