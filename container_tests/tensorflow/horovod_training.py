"""Horovod averages tensors correctly, and ranks that train through it end with the same weights."""

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from container_tests.common import commands, job, regression, tolerances
from container_tests.common.verdict import require_close, require_learning
from container_tests.tensorflow.support import devices, horovod_ranks, training


def check_all_reduce() -> None:
    values = np.array([1, 2, 3], np.float32)
    mean = hvd.allreduce(tf.constant(values * (job.RANK + 1)))
    devices.require_on_device(mean)
    require_close("all-reduce", mean, values * np.mean([rank + 1 for rank in job.RANKS]), tolerances.AVERAGED)


def check_training() -> None:
    inputs, targets = regression.samples(seed=job.RANK)
    model, optimizer = training.mlp(), training.sgd()
    hvd.broadcast_variables(model.variables, root_rank=0)

    losses = []
    for _ in range(training.STEPS):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(inputs) - targets))
        gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables))
        losses.append(float(loss))
    require_learning(losses)
    horovod_ranks.require_same_weights(model)


def main() -> None:
    with tf.device(horovod_ranks.join()):
        check_all_reduce()
        check_training()
    commands.require_starts("horovodrun")


if __name__ == "__main__":
    main()
