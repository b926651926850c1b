"""A small Keras model, for the checks whose subject is something else."""

from typing import Any

import tensorflow as tf

from container_tests.common import regression

STEPS = 30
LEARNING_RATE = 0.03


def mlp(*extra_layers: Any) -> Any:
    return tf.keras.Sequential(
        [
            tf.keras.layers.Dense(32, activation="tanh", input_shape=(regression.FEATURES,)),
            *extra_layers,
            tf.keras.layers.Dense(1, dtype="float32"),  # even in mixed precision, to keep the loss stable
        ]
    )


def sgd() -> Any:
    # Horovod wraps only the older optimizers, which moved to `legacy` when Keras rewrote them.
    return getattr(tf.keras.optimizers, "legacy", tf.keras.optimizers).SGD(LEARNING_RATE)
