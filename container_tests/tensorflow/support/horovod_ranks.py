"""The ranks of a Horovod check."""

from typing import Any

import horovod.tensorflow as hvd
import tensorflow as tf

from container_tests.common import job, ranks
from container_tests.tensorflow.support import devices


def join() -> str:
    """Join the other ranks, and return the name of this rank's device."""
    ranks.require_several()
    device = devices.acquire(seed=job.RANK)  # the ranks start apart, so a broadcast has to bring them together
    ranks.limit_horovods_patience()
    hvd.init()
    ranks.require_as_launched(hvd.rank(), hvd.size())
    return device


def require_same_weights(model: Any) -> None:
    ranks.require_same_weights(model.get_weights(), lambda row: hvd.allgather(tf.constant(row)).numpy())
