"""Runs the pytest harness once for each line of JSON, [folder, variables, arguments], and prints its exit code.

Each run is a fork of this process, as starting Python and pytest would take most of the time.
"""

import json
import os
import resource
import runpy
import sys

import pytest  # noqa: F401


def serve():
    """Returns only in a child, with the request that it is to run."""
    for line in sys.stdin:
        if not (child := os.fork()):
            return json.loads(line)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        print(code if code >= 0 else 128 - code, flush=True)
    sys.exit()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    folder, variables, sys.argv = serve()
    os.chdir(folder)
    os.environ.update(variables)
    log = os.open("log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    runpy.run_path(sys.argv[0], run_name="__main__")
