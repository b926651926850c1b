"""The CUDA that this host's driver offers, against the one that some wheels need. As a script, it prints the first."""

import ctypes
import re
from typing import Mapping, Optional


def offered_cuda() -> Optional[str]:
    """Asks the library that a check would load, so a forward-compatible one on LD_LIBRARY_PATH counts."""
    code = ctypes.c_int()
    try:
        has_failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(code))
    except (OSError, AttributeError):
        return None
    if has_failed or not code.value:
        return None
    return "{}.{}".format(code.value // 1000, code.value % 1000 // 10)  # 12.4 is 12040


def cuda_among(versions: Mapping[str, str]) -> Optional[str]:
    """The CUDA whose runtime is among these packages. Of several, the oldest, as the framework may use that one."""
    runtimes = [version for name, version in versions.items() if re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?", name)]
    return min((".".join(version.split(".")[:2]) for version in runtimes), key=_major, default=None)


def why_too_old(offered: Optional[str], needed: Optional[str]) -> Optional[str]:
    """The cause and the remedy, if the driver cannot run the wheels. One of their own major version can."""
    if not (offered and needed) or _major(offered) >= _major(needed):
        return None
    return (
        "The wheels need CUDA {}, and the driver offers only {}. Update the driver (on EC2, choose a newer --ami), "
        "or test a build for CUDA {}.".format(needed, offered, _major(offered))
    )


def _major(version: str) -> int:
    return int(version.partition(".")[0])


if __name__ == "__main__":
    print(offered_cuda() or "")
