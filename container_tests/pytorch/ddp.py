"""DistributedDataParallel gives the gradients that one process would, and keeps the ranks' weights equal."""

import copy
import statistics
import time

import torch
from torch import nn

from container_tests.common import job, tolerances
from container_tests.common.verdict import require_close, require_learning
from container_tests.pytorch.support import devices, group, inductor, resnet, training

STEPS = 20


def loss_of(model: nn.Module, rank: int, device: torch.device) -> torch.Tensor:
    images, labels = resnet.batch(rank, device)
    return nn.functional.cross_entropy(model(images), labels)


def check_gradients(model: nn.Module, alone: nn.Module, device: torch.device, tolerance: tolerances.Tolerance) -> None:
    """The shared gradients are those of `alone`, a copy that goes through every rank's batch by itself."""
    for rank in job.RANKS:
        (loss_of(alone, rank, device) / job.WORLD_SIZE).backward()
    loss_of(model, job.RANK, device).backward()
    for shared, (name, reference) in zip(model.parameters(), alone.named_parameters()):
        devices.require_on(device, shared.grad)
        require_close(f"the gradient of {name}, against one process's", shared.grad, reference.grad, tolerance)


def check_training(model: nn.Module, device: torch.device) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    losses, seconds = [], []
    for _ in range(STEPS):
        started = time.perf_counter()
        losses += training.descend(optimizer, lambda: loss_of(model, job.RANK, device), steps=1)
        seconds.append(time.perf_counter() - started)
    require_learning(losses)
    group.require_same_weights(model, device)
    job.record(samples_per_second=round(resnet.BATCH_SIZE * job.WORLD_SIZE / statistics.median(seconds), 1))


@inductor.naming_missing_tools()
def main() -> None:
    compiling = inductor.requested()
    with group.joined(inductor.patience_seconds(compiling)) as device:
        torch.manual_seed(job.RANK)  # the ranks start apart, so DDP has to bring them together
        build = resnet.with_one_block if compiling else resnet.like_resnet18
        network = build().to(device)
        model = nn.parallel.DistributedDataParallel(network)
        alone = copy.deepcopy(network)
        if compiling:
            model = inductor.compiled(model)
        check_gradients(model, alone, device, tolerances.COMPILED_CONVOLUTIONS if compiling else tolerances.TRAINED)
        if compiling:
            inductor.require_kernels()
        check_training(model, device)


if __name__ == "__main__":
    main()
