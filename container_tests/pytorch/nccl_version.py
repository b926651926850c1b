"""torch was built with the same NCCL as the system's library, which plugins and Horovod link against."""

import os
import subprocess
import sys

import torch

from container_tests.common import job
from container_tests.common.verdict import require, require_equal
from container_tests.pytorch.support import cuda_libraries, group

# Run in a process of its own. In this one, the loader would hand back any copy that torch has brought.
ASK_THE_LIBRARY = """
import ctypes
code = ctypes.c_int()
ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(code))
print(code.value)
"""


def system_version() -> str:
    variables = dict(os.environ)
    if "DLMATRIX_JOB_HOST_LIBRARY_PATH" in variables:  # a cell's own wheels do not see the system's library
        variables["LD_LIBRARY_PATH"] = variables["DLMATRIX_JOB_HOST_LIBRARY_PATH"]
    asked = subprocess.run([sys.executable, "-c", ASK_THE_LIBRARY], stdout=subprocess.PIPE, env=variables)
    require(asked.returncode == 0, "the system has no libnccl.so.2 that loads")
    return ".".join(map(str, cuda_libraries.decode_nccl_version(int(asked.stdout))))


def main() -> None:
    with group.joined():
        built_with = ".".join(map(str, torch.cuda.nccl.version()[:3]))
        job.record(nccl=built_with)
        require_equal("torch's NCCL version, against the system's", built_with, system_version())


if __name__ == "__main__":
    main()
