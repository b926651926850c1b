"""The Neuron checks on the real torch_xla, whose CPU device stands in for a NeuronCore."""

import subprocess

import pytest

from tests.frameworks.product import Patch, assert_failed, assert_passed, run_cell
from tests.frameworks.stacks import stack

pytestmark = pytest.mark.frameworks

XLA = stack("==3.11.*", "torch==2.9.0 torch-xla==2.9.0 numpy")
CHECKS = ["neuron-allreduce-trn1", "neuron-allreduce-inf2", "neuron-mlp-trn1", "neuron-mlp-inf2"]

DISGUISE = """
    import torch, torch_xla.core.xla_model as xm
    xm.xla_device_hw = lambda device: "NEURON"
"""
# XLA's CPU device has no collectives between processes, so gloo carries them.
ALL_REDUCE = """
    def all_reduce(kind, tensor):
        total = tensor.cpu()
        torch.distributed.all_reduce(total, group=torch.distributed.new_group(backend="gloo"))
        return total.to(tensor.device)
    xm.all_reduce = all_reduce
    xm.rendezvous = lambda tag: all_reduce("sum", torch.zeros(1))
"""
SHARED_GRADIENTS = """
    def reduce_gradients(optimizer, **options):
        for weight in optimizer.param_groups[0]["params"]:
            weight.grad = all_reduce("sum", weight.grad) / 2
    xm.reduce_gradients = reduce_gradients
"""


def run_check(folder, check, code, kind):
    python = XLA.python()
    ask = [python, "-c", "import sysconfig; print(sysconfig.get_config_var('LIBDIR'))"]
    libpython_folder = subprocess.check_output(ask, text=True).strip()  # torch_xla links against it
    variables = {"PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1", "LD_LIBRARY_PATH": libpython_folder}
    how = {"python": python, "lifted": True, "patch": Patch("torch_xla", code), "env": variables, "kind": kind}
    return run_cell(folder, "pytorch-2.9-cpu-xla", "--check", check, **how)


@pytest.mark.parametrize("check", CHECKS)
def test_passes_on_ranks_that_communicate(check, tmp_path):
    assert_passed(run_check(tmp_path, check, DISGUISE + ALL_REDUCE + SHARED_GRADIENTS, "stand-in"), check)


@pytest.mark.parametrize(
    ("check", "code", "saying"),
    [
        ("neuron-allreduce-trn1", "", "XLA runs on the CPU, not on a NeuronCore"),
        ("neuron-mlp-trn1", "", "XLA runs on the CPU, not on a NeuronCore"),
        ("neuron-allreduce-inf2", DISGUISE, "all-reduce: got [1."),
        ("neuron-mlp-inf2", DISGUISE + ALL_REDUCE, "against this rank's: got"),
    ],
    ids=["no device to reduce on", "no device to train on", "all-reduce returns its input", "gradients are not shared"],
)
def test_a_fault_is_caught(check, code, saying, tmp_path):
    assert_failed(run_check(tmp_path, check, code, "sabotaged"), check, saying)
