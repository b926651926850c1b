"""DeepSpeed's ZeRO trains a model as one process would, with the gradients partitioned and then the weights too."""

import copy
import os
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import nn

from container_tests.common import job, tolerances
from container_tests.common.verdict import require_close, require_equal, require_learning
from container_tests.pytorch.support import devices, extensions, group, training

# In the user's own cache, another torch's build would hide a missing compiler, and a killed one's lock would hang us.
os.environ.setdefault("TORCH_EXTENSIONS_DIR", str(Path("extensions").resolve()))
# DeepSpeed writes there as it is imported, and warns that it may hang at its exit if that is a home on NFS.
os.environ.setdefault("TRITON_CACHE_DIR", str(Path("triton").resolve()))


def do_without_the_hosts_toolkit() -> None:
    """Beside a GPU, DeepSpeed's import asks nvcc for its version, although ZeRO compiles nothing for CUDA.

    An image answers for having a toolkit. That a host has none says nothing of a cell's own wheels.
    """
    from torch.utils.cpp_extension import CUDA_HOME

    if not (CUDA_HOME and Path(CUDA_HOME, "bin/nvcc").exists()):
        os.environ["DS_IGNORE_CUDA_DETECTION"] = "1"
        job.warn("This host has no nvcc, so DeepSpeed was imported with DS_IGNORE_CUDA_DETECTION=1.")


if job.PROCESSOR == "gpu" and os.environ.get("DLMATRIX_JOB_OWN_CUDA"):
    do_without_the_hosts_toolkit()

with extensions.loading("deepspeed"):
    import deepspeed

# The defaults set aside gigabytes, for models far larger than this one.
BUCKETS = {"reduce_bucket_size": 10_000, "allgather_bucket_size": 10_000, "stage3_prefetch_bucket_size": 10_000}


def check_stage(stage: int, device: torch.device) -> None:
    alone = training.mlp().to(device)
    model = copy.deepcopy(alone)
    inputs, targets = training.batch(device)
    configuration = {
        "train_micro_batch_size_per_gpu": len(inputs),
        "gradient_clipping": 0,
        "zero_optimization": {"stage": stage, "stage3_param_persistence_threshold": 0, **BUCKETS},
        "zero_allow_untested_optimizer": True,  # Adam would hide gradients of the wrong size
    }
    optimizer = torch.optim.SGD(model.parameters(), lr=training.LEARNING_RATE)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=configuration)[0]
    require_equal("the stage of ZeRO", engine.zero_optimization_stage(), stage)

    losses = []
    for _ in range(training.STEPS):
        loss = nn.functional.mse_loss(engine(inputs), targets)
        devices.require_on(device, loss)
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    require_learning(losses)

    training.train_on_every_batch(alone, device)
    with ExitStack() as gathered:
        # One at a time: given several, DeepSpeed waits only for the last, and gloo may finish that first.
        for weight in model.parameters():
            gathered.enter_context(deepspeed.zero.GatheredParameters([weight]))
        group.require_same_weights(model, device)
        for weight, (name, reference) in zip(model.parameters(), alone.named_parameters()):
            require_close(
                f"the {name} from stage {stage}, against one process's", weight, reference, tolerances.TRAINED
            )


def main() -> None:
    with group.joined(patience_seconds=300) as device:  # on a CPU, one rank compiles an operator while the other waits
        job.record(deepspeed=deepspeed.__version__)
        deepspeed.init_distributed(dist_backend=job.BACKEND)
        for stage in (2, 3):
            check_stage(stage, device)


if __name__ == "__main__":
    main()
