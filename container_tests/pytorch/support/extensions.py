"""Packages with compiled code, each build of which fits one build of torch."""

import re
from typing import ContextManager, Optional

import torch

from container_tests.common.verdict import explained

# How compiled code fails beside another torch. Any other error says for itself what is wrong.
_OF_ANOTHER_BUILD = re.compile(
    r"undefined symbol|Symbol not found|operator \w+::\w+ does not exist|compiled with different"
    r"|lib(torch|c10|cudart)[\w.]*: cannot open shared object file|module '\w+' has no attribute 'extension'"
    r"|Cannot find DGL C\+\+ \w+ library"
)
_WITHOUT_A_TOOLKIT = re.compile(r"CUDA_HOME does not exist|No such file or directory: '.*/bin/nvcc'")


def loading(package: str) -> ContextManager[None]:
    """Wraps the package's import, so that a failure names the likely cause."""

    def explain(error: Exception) -> Optional[str]:
        if isinstance(error, ModuleNotFoundError):
            return None  # it says all that there is to say
        said = " ".join(f"{type(error).__name__}: {error}".split())
        if _WITHOUT_A_TOOLKIT.search(said):
            return f"{package} does not import without nvcc. Install the CUDA toolkit, or name its folder in CUDA_HOME"
        if not _OF_ANOTHER_BUILD.search(said):
            return f"{package} does not import. The error is {said}"
        return (
            f"{package} does not load beside torch {torch.__version__}. Install the build of {package} that was made "
            f"for this torch, from the same index. The error is {said}"
        )

    return explained(explain)
