"""nccl-version, on two CPU ranks: real NCCL libraries from their wheels play the system's."""

import pytest

from tests.frameworks.product import assert_failed, assert_passed, run_cell
from tests.frameworks.stacks import Stack, stack

pytestmark = pytest.mark.frameworks

CELL = "pytorch-2.0-cpu-gloo"


def run_with_nccl_of(installed, folder, kind=None):
    [library] = installed.python().parents[1].rglob("libnccl.so.2")
    variables = {"LD_LIBRARY_PATH": str(library.parent)}
    return run_cell(folder, CELL, "--check", "nccl-version", lifted=True, env=variables, kind=kind)


def test_the_library_that_torch_was_built_with_passes(tmp_path):
    outcome = run_with_nccl_of(Stack.of(CELL), tmp_path)

    assert_passed(outcome, "nccl-version")
    assert outcome.check("nccl-version")["metrics"] == {"nccl": "2.14.3"}


def test_another_library_fails(tmp_path):
    outcome = run_with_nccl_of(stack(">=3.10", "nvidia-nccl-cu11==2.19.3"), tmp_path, kind="sabotaged")

    assert_failed(outcome, "nccl-version", "got ['2.14.3'], expected ['2.19.3']")
