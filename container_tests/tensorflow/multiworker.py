"""MultiWorkerMirroredStrategy reduces exactly, and keeps its variables equal on every worker."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from container_tests.common import job, ranks, regression
from container_tests.common.verdict import require, require_equal, require_learning
from container_tests.tensorflow.support import devices, training

NCCL_LOG = Path(f"nccl-{job.RANK}.log")


def join() -> Any:
    workers = [f"localhost:{job.port(1 + rank)}" for rank in job.RANKS]
    os.environ["TF_CONFIG"] = json.dumps(
        {"cluster": {"worker": workers}, "task": {"type": "worker", "index": job.RANK}}
    )
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=tf.distribute.experimental.CommunicationImplementation[job.BACKEND.upper()],
        # TensorFlow's timeout does not work with NCCL. There the check's own timeout ends a hang.
        timeout_seconds=None if job.BACKEND == "nccl" else job.PATIENCE_SECONDS,
    )
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    ranks.require_as_launched(strategy.cluster_resolver.task_id, strategy.num_replicas_in_sync)
    return strategy


def check_all_reduce(strategy: Any) -> None:
    # Two tensors, in a function: older versions send anything less over the ring, whatever was asked for.
    values = np.array([[1, 2, 3], [40, 50, 60]], np.float32)

    def add_up() -> Any:
        own = [tf.constant(row * (job.RANK + 1)) for row in values]
        return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, own)

    totals = tf.function(lambda: strategy.run(add_up))()
    devices.require_on_device(totals[0])
    require_equal("all-reduce", tf.stack(totals), values * sum(rank + 1 for rank in job.RANKS))


def check_training(strategy: Any) -> None:
    inputs, targets = regression.samples(seed=job.RANK)
    with strategy.scope():
        # The workers start apart, so the strategy has to bring them together.
        start = tf.fill((regression.FEATURES, 1), job.RANK / job.WORLD_SIZE)
        weights = tf.Variable(start, aggregation=tf.VariableAggregation.MEAN)

    def descend() -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.matmul(inputs, weights) - targets))
        weights.assign_sub(training.LEARNING_RATE * tape.gradient(loss, weights))
        return loss

    step = tf.function(lambda: strategy.run(descend))
    require_learning([float(step()) for _ in range(training.STEPS)])
    ranks.require_same_weights([weights.numpy()], lambda row: gather(strategy, row))


def gather(strategy: Any, row: Any) -> Any:
    rows = strategy.experimental_distribute_values_from_function(lambda _: tf.constant(row))
    return strategy.gather(rows, axis=0).numpy()


def main() -> None:
    ranks.require_several()
    os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_FILE=str(NCCL_LOG))
    devices.acquire()
    strategy = join()
    check_all_reduce(strategy)
    if job.BACKEND == "nccl":
        require(NCCL_LOG.exists(), "NCCL never started, so TensorFlow fell back to its ring")
    check_training(strategy)


if __name__ == "__main__":
    main()
