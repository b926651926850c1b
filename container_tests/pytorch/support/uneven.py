"""What any gather of unevenly sized tensors must return, be it ours or Lightning's."""

from typing import Callable, List

import torch

from container_tests.common import job
from container_tests.common.verdict import require_equal
from container_tests.pytorch.support import devices


def vector(rank: int) -> torch.Tensor:
    """As long as the rank's number, so rank 0's is empty."""
    return torch.arange(float(rank)) + 100 * rank


def matrix(rank: int) -> torch.Tensor:
    """Taller and narrower with each rank, so no rank has the largest size in both dimensions."""
    rows, columns = rank + 1, job.WORLD_SIZE - rank
    return torch.arange(1.0, rows * columns + 1).reshape(rows, columns) + 100 * rank


def check_gather(gather: Callable[[torch.Tensor], List[torch.Tensor]], device: torch.device) -> None:
    for make in (vector, matrix):
        parts = gather(make(job.RANK).to(device))
        require_equal("the number of gathered tensors", len(parts), job.WORLD_SIZE)
        for rank, part in enumerate(parts):
            devices.require_on(device, part)
            require_equal(f"the {make.__name__} gathered from rank {rank}", part, make(rank))
