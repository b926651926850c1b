"""A NeuronCore, which torch reaches through XLA."""

import torch
import torch.distributed as dist
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_backend  # noqa: F401 (importing it registers the backend)

from container_tests.common import job, ranks
from container_tests.common.verdict import require
from container_tests.pytorch.support import group


def join() -> torch.device:
    """Join the other ranks, and return this rank's NeuronCore."""
    ranks.require_several()
    torch.manual_seed(0)
    dist.init_process_group("xla")
    device = xm.xla_device()
    # XLA runs happily on the CPU. What it calls a NeuronCore depends on the release, so rule out the rest.
    hardware = xm.xla_device_hw(device)
    require(hardware not in ("CPU", "GPU", "CUDA"), f"XLA runs on the {hardware}, not on a NeuronCore")
    job.record(device=hardware)
    group.require_as_launched()
    return device
