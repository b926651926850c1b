"""The cell's device. TensorFlow falls back to the CPU in silence, so every check asks where it ran."""

import random
from typing import Any

import numpy as np
import tensorflow as tf

from container_tests.common import job, tolerances
from container_tests.common.verdict import require

KIND = job.PROCESSOR.upper()


def acquire(seed: int = 0) -> str:
    """The name of this rank's device, with TensorFlow seeded. Call it before anything else."""
    if job.PROCESSOR == "hpu":
        from habana_frameworks.tensorflow import load_habana_module

        load_habana_module()
    elif job.PROCESSOR == "gpu":
        tolerances.turn_off_tf32()
        _keep_own_gpu()
    else:
        tf.config.experimental.set_visible_devices([], "GPU")
    if job.version_at_least(2, 4):
        # For the kernels that XLA generates, which that variable does not reach.
        tf.config.experimental.enable_tensor_float_32_execution(False)
    random.seed(seed)  # Keras draws its initializers' seeds from Python's generator
    np.random.seed(seed)
    tf.compat.v1.set_random_seed(seed)
    return f"/device:{KIND}:0"


def require_on_device(tensor: Any) -> None:
    require(f"device:{KIND}:" in tensor.device, f"a result is on {tensor.device}, not on the {KIND}")


def _keep_own_gpu() -> None:
    gpus = tf.config.experimental.list_physical_devices("GPU")
    require(
        gpus or tf.test.is_built_with_cuda(),
        f"TensorFlow {tf.__version__} was built without CUDA. Install a CUDA build, or run a cpu cell on it",
    )
    require(gpus, f"TensorFlow {tf.__version__} finds no GPU")
    require(len(gpus) > job.LOCAL_RANK, f"each rank needs a GPU of its own, but TensorFlow finds only {len(gpus)}")
    tf.config.experimental.set_visible_devices(gpus[job.LOCAL_RANK], "GPU")
    tf.config.experimental.set_memory_growth(gpus[job.LOCAL_RANK], True)
