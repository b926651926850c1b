"""An all-reduce over NeuronCores: ones add up to the world size, and the ranks' numbers to their sum."""

import torch
import torch_xla.core.xla_model as xm

from container_tests.common import job
from container_tests.common.verdict import require_equal
from container_tests.pytorch.support import devices, neuron


def main() -> None:
    device = neuron.join()
    total = xm.all_reduce(xm.REDUCE_SUM, torch.tensor([1.0, job.RANK]).to(device))
    xm.mark_step()
    devices.require_on(device, total)
    require_equal("all-reduce", total.cpu(), [job.WORLD_SIZE, sum(job.RANKS)])
    xm.rendezvous("done")


if __name__ == "__main__":
    main()
