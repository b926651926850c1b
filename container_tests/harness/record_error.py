"""record_error.py FILE SCRIPT ARGUMENT...: runs a Python script, and writes the error that ends it to FILE.

A log cannot tell that error from one that the script printed and survived. FILE is empty if the script chose an
exit code itself. Any errors that it took the place of follow, each after a NUL.
"""

import os
import runpy
import subprocess
import sys
import traceback
from pathlib import Path
from typing import List, Optional

from container_tests.harness.masked_errors import masked_by


def describe(error: BaseException) -> str:
    """The error's message, with those of its direct causes."""
    if isinstance(error, SystemExit) and not isinstance(error.code, str):
        return ""
    chain: List[BaseException] = []
    cause: Optional[BaseException] = error
    while cause is not None and cause not in chain:
        chain.append(cause)
        cause = cause.__cause__
    lines = (line for link in chain for line in traceback.format_exception_only(type(link), link))
    return "".join(line for line in lines if line[0] != " ")  # and not the source that a syntax error quotes


def main() -> None:
    record, process = Path(sys.argv[1]), os.getpid()
    del sys.argv[:2]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    # The project may have a package of this name too.
    for name in [name for name in sys.modules if name.partition(".")[0] == "container_tests"]:
        del sys.modules[name]
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except subprocess.CalledProcessError:
        raise  # the error is the child's, and only in the log
    except BaseException as error:
        if os.getpid() == process:
            record.write_text("\0".join([describe(error), *masked_by(error)]), encoding="utf-8", errors="replace")
        raise


if __name__ == "__main__":
    main()
