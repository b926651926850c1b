"""The process group of a distributed check."""

import contextlib
import datetime
import importlib
import os
from typing import Iterator, List

import torch
import torch.distributed as dist

from container_tests.common import job
from container_tests.common.verdict import require_equal, require_several_ranks
from container_tests.pytorch.support import devices

# How long a rank waits for the others. An accelerator's first collective also loads its libraries.
PATIENCE_SECONDS = 30 if job.PROCESSOR == "cpu" else 90


@contextlib.contextmanager
def joined(patience_seconds: int = PATIENCE_SECONDS) -> Iterator[torch.device]:
    """Join the other ranks over the cell's backend, and yield this rank's device."""
    require_several_ranks()
    device = devices.acquire()
    if job.BACKEND == "hccl":
        _register_hccl()
    dist.init_process_group(job.BACKEND, timeout=datetime.timedelta(seconds=patience_seconds))
    require_as_launched()
    yield device
    # Not in a `finally`: a rank that has failed must exit, not wait for the others.
    dist.barrier()
    dist.destroy_process_group()


def require_as_launched() -> None:
    require_equal("the group's backend", str(dist.get_backend()), job.BACKEND)
    require_equal(
        "the rank and world size", [dist.get_rank(), dist.get_world_size()], [job.RANK, job.WORLD_SIZE]
    )


def all_gather(tensor: torch.Tensor) -> List[torch.Tensor]:
    gathered = [torch.zeros_like(tensor) for _ in job.RANKS]
    dist.all_gather(gathered, tensor)
    return gathered


def require_same_weights(model: torch.nn.Module) -> None:
    weights = torch.cat([weight.detach().flatten() for weight in model.parameters()])
    # Each rank signs its copy, or a gather that echoed its input would look like agreement.
    copies = all_gather(torch.cat([weights.new_tensor([job.RANK]), weights]))
    require_equal("the senders of the gathered weights", [copy[0].item() for copy in copies], job.RANKS)
    for rank, copy in enumerate(copies):
        require_equal(f"the weights of rank {rank}, against this rank's", copy[1:], weights)


def _register_hccl() -> None:
    os.environ["ID"] = str(job.LOCAL_RANK)  # how SynapseAI picks this rank's Gaudi
    try:
        importlib.import_module("habana_frameworks.torch.distributed.hccl")
    except ModuleNotFoundError:
        importlib.import_module("habana_frameworks.torch.core.hccl")  # its name in older releases
