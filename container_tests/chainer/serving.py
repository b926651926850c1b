"""Run, this trains a model and says what it should answer. Imported by the image's `serve`, it loads the model."""

import json
from pathlib import Path
from typing import Any, Callable

import chainer

from container_tests.chainer import mnist
from container_tests.common import digits, job
from container_tests.common.verdict import require_equal, require_version
from container_tests.harness import proof

INPUTS = 100
WEIGHTS = "model.npz"


def model_fn(model_dir: str) -> Callable[[Any], Any]:
    model = mnist.on_device(seed=1)
    chainer.serializers.load_npz(str(Path(model_dir, WEIGHTS)), model)
    return lambda images: chainer.Variable(mnist.predict(model, images[:, 0]))


def main() -> None:
    require_version(chainer.__version__)
    model = mnist.on_device(seed=0)
    training, held_out = digits.load()
    mnist.train(model, training, mnist.adam())
    digits.require_accuracy(mnist.predict(model, held_out.images), held_out.labels)
    chainer.serializers.save_npz(str(job.OUTPUT / WEIGHTS), model)

    images = held_out.images[:INPUTS]
    scores = mnist.predict(model, images)
    require_equal("the shape of the scores", scores.shape, [INPUTS, 10])
    (job.OUTPUT / proof.REQUEST).write_text(json.dumps(images.reshape(INPUTS, 1, 28, 28).tolist()))
    (job.OUTPUT / proof.EXPECTED).write_text(json.dumps(scores.tolist()))


if __name__ == "__main__":
    main()
