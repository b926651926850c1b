"""torchdata delivers every item exactly once across workers, through each of the APIs that it has."""

import importlib.util
from typing import Any, Iterable

import torch

from container_tests.common import job
from container_tests.common.verdict import require, require_equal
from container_tests.pytorch.support import devices

ITEMS = list(range(50))
WORKERS = 2


def square(item: int) -> int:
    return item * item


def require_each_once(source: str, delivered: Iterable[Any]) -> None:
    require_equal(f"the items from {source}", sorted(map(int, delivered)), [square(item) for item in ITEMS])


def check_datapipes() -> None:
    from torchdata.datapipes.iter import IterableWrapper

    shard_by_worker = None
    if not job.version_at_least(1, 12):  # later loaders do this unasked
        from torch.utils.data import backward_compatibility

        shard_by_worker = backward_compatibility.worker_init_fn

    pipe = IterableWrapper(ITEMS).sharding_filter().map(square)
    loader = torch.utils.data.DataLoader(pipe, num_workers=WORKERS, worker_init_fn=shard_by_worker)
    require_each_once("a datapipe", loader)


def check_nodes() -> None:
    from torchdata.nodes import IterableWrapper, Loader, ParallelMapper

    mapper = ParallelMapper(IterableWrapper(ITEMS), square, num_workers=WORKERS, method="process")
    require_each_once("a pipeline of nodes", Loader(mapper))


def check_stateful_dataloader() -> None:
    from torchdata.stateful_dataloader import StatefulDataLoader

    squares = [square(item) for item in ITEMS]
    interrupted, resumed = (StatefulDataLoader(squares, num_workers=WORKERS) for _ in range(2))
    batches = iter(interrupted)
    before = [next(batches) for _ in range(7)]
    resumed.load_state_dict(interrupted.state_dict())
    require_each_once("a stateful loader and its resumed copy", [*before, *resumed])


CHECKS = {
    "datapipes": check_datapipes,
    "nodes": check_nodes,
    "stateful_dataloader": check_stateful_dataloader,
}


def main() -> None:
    devices.acquire()
    present = [api for api in CHECKS if importlib.util.find_spec(f"torchdata.{api}")]
    require(present, f"torchdata has none of {', '.join(CHECKS)}")
    job.record(apis=", ".join(present))
    for api in present:
        CHECKS[api]()


if __name__ == "__main__":
    main()
