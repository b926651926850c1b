"""Compiling with TorchInductor, and proof that it happened: torch.compile can fall back in silence."""

import argparse
import os
from pathlib import Path

import torch

from container_tests.common import job
from container_tests.common.verdict import require

PATIENCE_SECONDS = 300  # one rank may finish compiling long before another


def requested() -> bool:
    """Whether the script was started as its check's `-inductor` twin."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--inductor", action="store_true", help="compile the model")
    return bool(parser.parse_args().inductor)


def compiled(model: torch.nn.Module) -> torch.nn.Module:
    # An empty cache: kernels left by an earlier run would hide a missing compiler.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path("inductor-cache").resolve())
    from torch._dynamo import config

    config.suppress_errors = False
    return torch.compile(model, backend="inductor")


def require_kernels() -> None:
    """Call this after the compiled model has run, as compiling waits for the first call."""
    from torch._inductor import metrics

    require(metrics.generated_kernel_count > 0, "inductor generated no kernel, so the model ran eagerly")
    job.record(kernels=metrics.generated_kernel_count)
