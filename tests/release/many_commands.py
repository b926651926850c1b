"""Calls the `dlmatrix` command many times in one process, since starting Python takes longer than most commands.

For each line of JSON, [folder, arguments, variables], it prints another: [exit code, stdout, stderr].
"""

import io
import json
import logging
import os
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

import nox.registry

import dlmatrix


def refuse_other_hosts(event, arguments):
    """An audit hook. None of these commands needs a network, and a test must not reach one by accident."""
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise RuntimeError(f"The command tried to reach {arguments[0]}.")


def call(folder, arguments, variables):
    os.chdir(folder)
    nox.registry.reset()
    logging.root.handlers.clear()
    sys.argv = ["dlmatrix", *arguments]
    code = 0
    stdout, stderr = io.StringIO(), io.StringIO()
    with patch.dict(os.environ, variables), redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            sys.exit(dlmatrix.main())
        except SystemExit as stop:
            code = stop.code or 0
        except Exception:
            code = "crashed"
            traceback.print_exc()
    return code, stdout.getvalue(), stderr.getvalue()


if __name__ == "__main__":
    sys.addaudithook(refuse_other_hosts)
    for line in sys.stdin:
        print(json.dumps(call(*json.loads(line))), flush=True)
