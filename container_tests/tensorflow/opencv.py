"""OpenCV encodes, decodes, resizes and warps to known pixels, and TensorFlow reads what it makes."""

from typing import Any

import cv2
import numpy as np
import tensorflow as tf

from container_tests.common import job
from container_tests.common.verdict import require, require_equal
from container_tests.tensorflow.support import devices

# In multiples of four, so that the mean of four pixels is a whole number.
IMAGE = (np.arange(4 * 4 * 3) * 4).astype(np.uint8).reshape(4, 4, 3)


def check_codec() -> None:
    encoded, png = cv2.imencode(".png", IMAGE)
    require(encoded, "OpenCV cannot encode a PNG")
    require_equal("the decoded PNG", cv2.imdecode(png, cv2.IMREAD_COLOR), IMAGE)
    # OpenCV orders its channels blue, green, red.
    require_equal("the PNG as TensorFlow decodes it", tf.io.decode_png(png.tobytes()), IMAGE[..., ::-1])


def check_resize() -> Any:
    halved = cv2.resize(IMAGE, (2, 2), interpolation=cv2.INTER_AREA)
    require_equal("the resized image", halved, IMAGE.reshape(2, 2, 2, 2, 3).mean(axis=(1, 3)))
    return halved


def check_warp() -> None:
    one_pixel_right = np.array([[1.0, 0, 1], [0, 1, 0]])
    shifted = np.zeros_like(IMAGE)
    shifted[:, 1:] = IMAGE[:, :-1]
    require_equal("the warped image", cv2.warpAffine(IMAGE, one_pixel_right, (4, 4)), shifted)


def check_feeding(image: Any, device: str) -> None:
    with tf.device(device):
        total = tf.reduce_sum(tf.constant(image, tf.float32))
    devices.require_on_device(total)
    require_equal("the sum of the image as a tensor", total, image.sum())


def main() -> None:
    device = devices.acquire()
    job.record(opencv=cv2.__version__)
    check_codec()
    check_warp()
    check_feeding(check_resize(), device)


if __name__ == "__main__":
    main()
