"""All-reduce, broadcast, all-gather and barrier give exact results on every rank."""

import time
from pathlib import Path

import torch
import torch.distributed as dist

from container_tests.common import job
from container_tests.common.verdict import require, require_equal
from container_tests.pytorch.support import devices, group

# Long enough that a backend splits it into chunks, and small enough that float32 sums are exact.
LENGTH = 100_000
LAST_RANK = job.WORLD_SIZE - 1


def contribution(rank: int) -> torch.Tensor:
    return (torch.arange(LENGTH) % 1000 + 1).float() * (rank + 1)


def check_all_reduce(device: torch.device) -> None:
    tensor = contribution(job.RANK).to(device)
    dist.all_reduce(tensor)
    devices.require_on(device, tensor)
    require_equal("all-reduce", tensor, sum(contribution(rank) for rank in job.RANKS))


def check_broadcast(device: torch.device) -> None:
    for source in job.RANKS:
        tensor = contribution(job.RANK).to(device)
        dist.broadcast(tensor, src=source)
        require_equal(f"broadcast from rank {source}", tensor, contribution(source))


def check_all_gather(device: torch.device) -> None:
    for rank, tensor in enumerate(group.all_gather(contribution(job.RANK).to(device))):
        require_equal(f"all-gather from rank {rank}", tensor, contribution(rank))


def check_barrier() -> None:
    """The last rank comes late, and leaves a file as it arrives. Nobody may be through before that."""
    arrived = Path("last-rank-arrived")
    if job.RANK == LAST_RANK:
        time.sleep(1)
        arrived.touch()
    dist.barrier()
    require(arrived.exists(), f"the barrier opened before rank {LAST_RANK} had reached it")


def main() -> None:
    with group.joined() as device:
        check_all_reduce(device)
        check_broadcast(device)
        check_all_gather(device)
        check_barrier()


if __name__ == "__main__":
    main()
