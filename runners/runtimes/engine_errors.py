"""Why a container engine could not start a container, with the remedy."""

from __future__ import annotations

from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.runtimes import cuda_demand
from dlmatrix.runners.runtimes.image import SHARED

_NO_GPU_SIGNS = ("could not select device driver", "nvidia-container-cli", "CDI device", "GPU vendor")


def explained(output: str, image: str, machine: Machine, workspace: Workspace) -> str:
    said, host = explain(output), machine.host.name
    if cuda_demand.REFUSAL in output:
        return f"The driver on {host} does not meet what {image} demands: {said} On EC2, choose another --ami."
    if any(sign in output for sign in _NO_GPU_SIGNS):
        return (
            f"The container engine on {host} could not provide GPUs: {said} "
            "The host needs NVIDIA's driver and container toolkit; on EC2, check --ami."
        )
    if f"{SHARED}/inside.sh" in output and ("cannot open" in output or "can't open" in output):
        return (
            f"The container engine does not see {workspace.path}, as when it runs in a virtual machine. "
            "Set TMPDIR to a folder that is shared with it."
        )
    if "exec format error" in output:
        return f"{image} is built for another CPU than that of {host} ({machine.hardware.arch})."
    if "exec sh failed" in output or '"sh": executable file not found' in output:
        return f"{image} has no `sh`, which dlmatrix needs to start a check. Add a shell to the image."
    return f"A container of {image} did not start on {host}: {said}"
