"""The CUDA that an image demands of the driver, which NVIDIA's container toolkit enforces at every start."""

from __future__ import annotations

import re
from collections.abc import Sequence

from dlmatrix.runners.support.errors import NoVerdict

REFUSAL = "unsatisfied condition"
WAIVER = "--env=NVIDIA_DISABLE_REQUIRE=true"
_MINOR_VERSIONS_COMPATIBLE_SINCE = 11


def waiver_warning(uri: str, variables: Sequence[str], host: str, nvidia_smi: str) -> str | None:
    """The warning for running an image that the engine has refused, if the driver is only a minor version behind.

    Raises NoVerdict if the driver cannot run it. None if the refusal is not about the CUDA version.
    """
    demand = re.search(r"^NVIDIA_REQUIRE_CUDA=.*?cuda>=(\d+)\.(\d+)", "\n".join(variables), re.MULTILINE)
    offer = re.search(r"CUDA (?:\w+ )?Version *: *(\d+)\.(\d+)", nvidia_smi)
    if not (demand and offer):
        return None
    demanded, offered = (int(demand[1]), int(demand[2])), (int(offer[1]), int(offer[2]))
    if demanded <= offered:
        return None
    gap = f"{uri} demands CUDA {demand[1]}.{demand[2]}, and the driver on {host} offers {offer[1]}.{offer[2]}."
    if demanded[0] != offered[0] or demanded[0] < _MINOR_VERSIONS_COMPATIBLE_SINCE:
        raise NoVerdict(f"{gap} Update the driver; on EC2, choose a newer --ami.")
    return (
        f"{gap} A plain `docker run` is refused there. "
        "Checks ran with NVIDIA_DISABLE_REQUIRE=true, since minor versions are compatible."
    )
