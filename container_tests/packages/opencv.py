"""OpenCV reads and writes images and video, and transforms them to known pixels."""

import cv2
import numpy as np

from container_tests.common import job, tolerances
from container_tests.common.verdict import require, require_close, require_equal

# In multiples of four, so that the mean of four pixels is a whole number.
IMAGE = (np.arange(4 * 4 * 3) * 4).astype(np.uint8).reshape(4, 4, 3)
ORANGE = np.full((32, 32, 3), [40, 120, 220], np.uint8)  # plain, so that a lossy format hardly changes it


def check_codec() -> None:
    encoded, png = cv2.imencode(".png", IMAGE)
    require(encoded, "OpenCV cannot encode a PNG")
    require_equal("the decoded PNG", cv2.imdecode(png, cv2.IMREAD_COLOR), IMAGE)
    # OpenCV orders its channels blue, green, red.
    require_equal("the image converted to RGB", cv2.cvtColor(IMAGE, cv2.COLOR_BGR2RGB), IMAGE[..., ::-1])


def check_files() -> None:
    require(cv2.imwrite("orange.jpg", ORANGE), "OpenCV cannot write a JPEG")
    require_close("the image read from a JPEG file", cv2.imread("orange.jpg"), ORANGE, tolerances.JPEG)


def check_video() -> None:
    """Motion JPEG is the one format that every build of OpenCV has."""
    frames = [ORANGE, 255 - ORANGE]
    writer = cv2.VideoWriter("film.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, ORANGE.shape[:2])
    for frame in frames:
        writer.write(frame)
    writer.release()

    film = cv2.VideoCapture("film.avi")
    for number, frame in enumerate(frames):
        found, read = film.read()
        require(found, f"OpenCV cannot read frame {number} of the video that it wrote")
        require_close(f"frame {number} of the video", read, frame, tolerances.VIDEO)


def check_resize() -> None:
    halved = cv2.resize(IMAGE, (2, 2), interpolation=cv2.INTER_AREA)
    require_equal("the resized image", halved, IMAGE.reshape(2, 2, 2, 2, 3).mean(axis=(1, 3)))


def check_warp() -> None:
    one_pixel_right = np.array([[1.0, 0, 1], [0, 1, 0]])
    shifted = np.zeros_like(IMAGE)
    shifted[:, 1:] = IMAGE[:, :-1]
    require_equal("the warped image", cv2.warpAffine(IMAGE, one_pixel_right, (4, 4)), shifted)


def main() -> None:
    job.record(opencv=cv2.__version__)
    check_codec()
    check_files()
    check_video()
    check_warp()
    check_resize()


if __name__ == "__main__":
    main()
