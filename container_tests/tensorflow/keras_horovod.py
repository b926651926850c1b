"""Keras fits a model through Horovod in the precision asked for, and the ranks' weights stay equal."""

import argparse

import horovod.tensorflow.keras as hvd
import tensorflow as tf

from container_tests.common import job, regression
from container_tests.common.verdict import require_equal, require_learning
from container_tests.tensorflow.support import devices, horovod_ranks, training


def use_mixed_precision() -> None:
    if job.version_at_least(2, 4):
        tf.keras.mixed_precision.set_global_policy("mixed_float16")
    else:
        tf.keras.mixed_precision.experimental.set_policy("mixed_float16")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("compute_type", choices=["float32", "float16"])
    compute_type = parser.parse_args().compute_type

    device = horovod_ranks.join()
    if compute_type == "float16":
        use_mixed_precision()
    inputs, targets = regression.samples(seed=job.RANK)
    with tf.device(device):
        model = training.mlp()
        activations = model.layers[0](tf.constant(inputs))
    devices.require_on_device(activations)
    require_equal("the type that the model computes in", activations.dtype.name, compute_type)

    # Before 2.2, Keras bypasses Horovod's gradients unless told not to. Later versions ignore the flag.
    model.compile(hvd.DistributedOptimizer(training.sgd()), "mse", experimental_run_tf_function=False)
    fitted = model.fit(
        inputs,
        targets,
        batch_size=len(inputs),
        epochs=2 * training.STEPS,  # mixed precision skips steps until it has found its scale
        callbacks=[hvd.callbacks.BroadcastGlobalVariablesCallback(root_rank=0)],
        verbose=0,
    )
    require_learning(fitted.history["loss"])
    horovod_ranks.require_same_weights(model)


if __name__ == "__main__":
    main()
