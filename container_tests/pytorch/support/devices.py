"""The cell's device. No check falls back to the CPU: without its device it fails."""

import torch

from container_tests.common import job, tolerances
from container_tests.common.verdict import failure, require


def acquire() -> torch.device:
    """This rank's device, with torch seeded."""
    torch.manual_seed(0)
    if job.PROCESSOR == "cpu":
        return torch.device("cpu")
    if job.PROCESSOR == "gpu":
        return _acquire_gpu()
    if job.PROCESSOR == "hpu":
        return _acquire_gaudi()
    raise failure(f"this check cannot run on the processor {job.PROCESSOR}")


def require_on(device: torch.device, tensor: torch.Tensor) -> None:
    require(tensor.device.type == device.type, f"a result is on {tensor.device}, not on {device}")


def flush() -> None:
    """Run the work queued so far. Gaudi is lazy, and wants this after a backward pass or a step."""
    if job.PROCESSOR == "hpu":
        import habana_frameworks.torch.core as habana

        habana.mark_step()


def _acquire_gpu() -> torch.device:
    require(
        torch.version.cuda or torch.version.hip,
        f"torch {torch.__version__} was built without CUDA. Install a CUDA build, or run a cpu cell on it",
    )
    tolerances.turn_off_tf32()
    require(torch.cuda.is_available(), f"torch {torch.__version__} finds no GPU")
    count = torch.cuda.device_count()
    require(count > job.LOCAL_RANK, f"each rank needs a GPU of its own, but torch finds only {count}")
    torch.cuda.set_device(job.LOCAL_RANK)
    # For the kernels that torch generates itself, which that variable does not reach.
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    job.record(device=torch.cuda.get_device_name(job.LOCAL_RANK))
    return torch.device("cuda", job.LOCAL_RANK)


def _acquire_gaudi() -> torch.device:
    from habana_frameworks.torch.utils.library_loader import load_habana_module

    load_habana_module()
    return torch.device("hpu")
