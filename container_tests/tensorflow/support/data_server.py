"""One process of a tf.data service: a dispatcher when given PORT, a worker when given PORT DISPATCHER.

It says when it is ready, and serves until its input closes, so it cannot outlive the check.
"""

import os
import sys
from typing import Any, Optional

import tensorflow as tf

READY = "ready"


def start(port: str, dispatcher: Optional[str] = None) -> Any:
    service = tf.data.experimental.service
    if dispatcher is None:
        return service.DispatchServer(service.DispatcherConfig(port=int(port)))
    config = service.WorkerConfig(dispatcher, worker_address=f"localhost:{port}", port=int(port))
    return service.WorkerServer(config)  # returns once it has registered


if __name__ == "__main__":
    server = start(*sys.argv[1:])
    print(READY, flush=True)
    sys.stdin.read()
    os._exit(0)  # an orderly stop waits for peers that may have gone already
