"""OpenCV works by itself, and TensorFlow reads what it makes."""

import cv2
import tensorflow as tf

from container_tests.common.verdict import require_equal
from container_tests.packages import opencv
from container_tests.packages.opencv import IMAGE
from container_tests.tensorflow.support import devices


def main() -> None:
    device = devices.acquire()
    opencv.main()
    _, png = cv2.imencode(".png", IMAGE)
    require_equal("the PNG as TensorFlow decodes it", tf.io.decode_png(png.tobytes()), IMAGE[..., ::-1])
    halved = cv2.resize(IMAGE, (2, 2), interpolation=cv2.INTER_AREA)
    with tf.device(device):
        total = tf.reduce_sum(tf.constant(halved, tf.float32))
    devices.require_on_device(total)
    require_equal("the sum of the image as a tensor", total, halved.sum())


if __name__ == "__main__":
    main()
