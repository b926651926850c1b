"""A small CNN learns to read digits, and reads them the same once saved and loaded."""

from typing import Any

import tensorflow as tf

from container_tests.common import digits
from container_tests.common.verdict import require_close
from container_tests.tensorflow.support import devices

EPOCHS = 3
BATCH_SIZE = 64


def small_cnn() -> Any:
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [
            layers.Reshape((28, 28, 1), input_shape=(28, 28)),
            layers.Conv2D(8, 5, strides=2, activation="relu"),
            layers.Conv2D(16, 5, strides=2, activation="relu"),
            layers.Flatten(),
            layers.Dense(10, activation="softmax"),
        ]
    )


def main() -> None:
    device = devices.acquire()
    training, held_out = digits.load()
    # No device scope around fit(): its input pipeline belongs on the CPU, and the rest follows the weights.
    with tf.device(device):
        model = small_cnn()
        devices.require_on_device(model(tf.constant(held_out.images[:1])))
    model.compile(tf.keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(training.images, training.labels, batch_size=BATCH_SIZE, epochs=EPOCHS, verbose=2)
    scores = model.predict(held_out.images, verbose=0)
    digits.require_accuracy(scores, held_out.labels)

    model.save("model.keras")  # HDF5 up to 2.12, and Keras's own format since
    restored = tf.keras.models.load_model("model.keras", compile=False)
    require_close("the loaded model's scores", restored.predict(held_out.images, verbose=0), scores)


if __name__ == "__main__":
    main()
