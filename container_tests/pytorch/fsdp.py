"""A model that is sharded over the ranks trains as one process would, and survives a sharded checkpoint."""

import copy
from pathlib import Path
from typing import Any, List

import torch
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from container_tests.common import job, tolerances
from container_tests.common.verdict import is_close, require, require_close, require_equal, require_learning
from container_tests.pytorch.support import devices, group, training

FOLDER = Path("checkpoint")


def sharded(model: nn.Module, mesh: Any) -> nn.Module:
    for layer in model:
        if isinstance(layer, nn.Linear):
            fully_shard(layer, mesh=mesh)
    fully_shard(model, mesh=mesh)
    return model


def whole_weights(model: nn.Module) -> List[torch.Tensor]:
    return [weight.detach().full_tensor() for weight in model.parameters()]


def check_shards(model: nn.Module, device: torch.device) -> None:
    weight = next(model.parameters())
    require(hasattr(weight, "to_local"), "the weights are not sharded: each rank holds all of them")
    devices.require_on(device, weight.to_local())
    require_equal("the rows in this rank's shard", len(weight.to_local()), len(weight) // job.WORLD_SIZE)


def check_gradients_are_not_summed(model: nn.Module, alone: nn.Module, device: torch.device) -> None:
    """Some releases of gloo sum when FSDP asks for the average. Training would go wrong too, but not say why."""
    inputs, targets = training.batch(device)
    nn.functional.mse_loss(model(inputs), targets).backward()
    for rank in job.RANKS:
        inputs, targets = training.batch(device, rank)
        nn.functional.mse_loss(alone(inputs), targets).backward()
    gradient, total = next(model.parameters()).grad.full_tensor(), next(alone.parameters()).grad
    require(not is_close(gradient, total, tolerances.TRAINED), "the ranks' gradients are summed, not averaged")


def check_training(model: nn.Module, alone: nn.Module, device: torch.device) -> None:
    inputs, targets = training.batch(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=training.LEARNING_RATE)
    require_learning(training.descend(optimizer, lambda: nn.functional.mse_loss(model(inputs), targets)))
    training.train_on_every_batch(alone, device)
    for gathered, (name, reference) in zip(whole_weights(model), alone.named_parameters()):
        require_close(f"the trained {name}, against one process's", gathered, reference, tolerances.TRAINED)


def check_checkpoint(model: nn.Module, untrained: nn.Module) -> None:
    checkpoint.save(model.state_dict(), checkpoint_id=FOLDER)
    require_equal("the number of the checkpoint's shards", len(list(FOLDER.glob("*.distcp"))), job.WORLD_SIZE)
    state = untrained.state_dict()
    checkpoint.load(state, checkpoint_id=FOLDER)
    untrained.load_state_dict(state)
    for restored, saved in zip(whole_weights(untrained), whole_weights(model)):
        require_equal("the weights from the checkpoint", restored, saved)


def main() -> None:
    with group.joined() as device:
        mesh = init_device_mesh(device.type, (job.WORLD_SIZE,))
        alone = training.mlp().to(device)
        model = sharded(copy.deepcopy(alone), mesh)
        check_shards(model, device)
        check_gradients_are_not_summed(model, alone, device)
        check_training(model, alone, device)
        check_checkpoint(model, sharded(training.mlp().to(device), mesh))


if __name__ == "__main__":
    main()
