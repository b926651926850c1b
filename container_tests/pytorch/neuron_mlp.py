"""An MLP trains on several NeuronCores at once, and its loss falls."""

import torch
import torch_xla.core.xla_model as xm
from torch import nn

from container_tests.common.verdict import require_learning
from container_tests.pytorch.support import devices, neuron, training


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
    xm.rendezvous("done")


if __name__ == "__main__":
    main()
