"""A tf.data service, with its dispatcher and workers in their own processes, delivers the right elements."""

import argparse
import contextlib
import os
import subprocess
import sys
from typing import Iterator

import tensorflow as tf

from container_tests.common import job
from container_tests.common.verdict import require, require_equal
from container_tests.tensorflow.support import data_server, devices

WORKERS = 2
ELEMENTS = 50
COPIES = {"parallel_epochs": WORKERS, "distributed_epoch": 1}


@contextlib.contextmanager
def running_service() -> Iterator[str]:
    """Yields its address once every worker has registered: a late one would miss the epoch."""
    dispatcher = f"localhost:{job.port(1)}"
    roles = [[str(job.port(1))], *([str(job.port(2 + index)), dispatcher] for index in range(WORKERS))]
    without_gpus = dict(os.environ, CUDA_VISIBLE_DEVICES="")
    with contextlib.ExitStack() as clean_up:
        servers = []
        for role in roles:
            command = [sys.executable, "-m", data_server.__name__, *role]
            servers.append(
                subprocess.Popen(command, env=without_gpus, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            clean_up.callback(servers[-1].kill)
        for server in servers:
            lines = (line.decode().strip() for line in server.stdout or ())
            require(data_server.READY in lines, "a process of the data service ended before it was ready")
        yield f"grpc://{dispatcher}"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("mode", choices=sorted(COPIES))
    mode = parser.parse_args().mode

    device = devices.acquire()
    with running_service() as address:
        squares = tf.data.Dataset.range(ELEMENTS).map(tf.square)
        delivered = [
            int(element) for element in squares.apply(tf.data.experimental.service.distribute(mode, address))
        ]
    expected = sorted([element**2 for element in range(ELEMENTS)] * COPIES[mode])
    require_equal(f"the elements of {mode}", sorted(delivered), expected)

    with tf.device(device):
        total = tf.reduce_sum(tf.constant(delivered, tf.float32))
    devices.require_on_device(total)
    require_equal("the sum of the elements on the device", total, sum(expected))


if __name__ == "__main__":
    main()
