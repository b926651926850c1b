"""An MLP trains on several NeuronCores at once: its loss falls, and the ranks' weights stay equal."""

from typing import Any

import torch
import torch_xla.core.xla_model as xm
from torch import nn

from container_tests.common import job, ranks
from container_tests.common.verdict import require_learning
from container_tests.pytorch.support import devices, neuron, training


def gather(row: Any, device: torch.device) -> Any:
    """By all-reduce, the collective that training itself relies on: each rank fills its own row."""
    rows = torch.zeros(job.WORLD_SIZE, row.size)
    rows[job.RANK] = torch.from_numpy(row[0])
    return xm.all_reduce(xm.REDUCE_SUM, rows.to(device)).cpu().numpy()


def main() -> None:
    device = neuron.join()
    model = training.mlp().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=training.LEARNING_RATE)
    inputs, targets = training.batch(device)

    losses = []
    for _ in range(training.STEPS):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        xm.optimizer_step(optimizer)  # averages the gradients over the ranks first
        xm.mark_step()
        devices.require_on(device, loss)
        losses.append(loss.item())
    require_learning(losses)
    ranks.require_same_weights(training.weights_of(model), lambda row: gather(row, device))
    xm.rendezvous("done")


if __name__ == "__main__":
    main()
