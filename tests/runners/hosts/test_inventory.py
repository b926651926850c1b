"""The GPUs that a job may use, from what `nvidia-smi -L` lists."""

import pytest

from dlmatrix.matrix.planning.hardware import Needs
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.local import LocalHost

WHOLE = "GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa)\n"
SLICED = """GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bb)
  MIG 3g.20gb     Device  0: (UUID: MIG-cc)
  MIG 1g.5gb      Device  1: (UUID: MIG-dd)
"""


def machine(listing, visible=None):
    given = "" if visible is None else f"visible {visible},\n"
    return Machine.from_inventory(LocalHost(), f"arch x86_64\ncores 8\nkib 33554432\n{given}{listing}")


@pytest.mark.parametrize(
    ("listing", "visible", "devices", "named"),
    [
        (WHOLE, None, ("0",), "1 x A100"),
        (WHOLE, "GPU-a", ("0",), "1 x A100"),
        (WHOLE + SLICED, None, ("GPU-aa",), "1 x A100"),
        (WHOLE + SLICED, "MIG-dd", ("MIG-dd",), "a 1g.5gb MIG slice of A100"),
        (WHOLE + SLICED, "1", ("MIG-cc",), "a 3g.20gb MIG slice of A100"),
        (SLICED, None, ("MIG-cc",), "a 3g.20gb MIG slice of A100"),
        (SLICED, "MIG-ee", (), "8 cores, x86_64"),
        (WHOLE + SLICED, "", (), "8 cores, x86_64"),
    ],
)
def test_a_slice_counts_where_there_is_no_whole_gpu(listing, visible, devices, named):
    found = machine(listing, visible)

    assert (found.devices, str(found.hardware)) == (devices, named)
    assert found.kind.startswith(named.partition(",")[0])  # so a slice is never held to a whole GPU's baseline


def test_slices_serve_one_rank_and_are_named_when_more_are_needed():
    hardware = machine(SLICED, "MIG-cc,MIG-dd").hardware

    assert hardware.cannot_run(Needs("gpu", 1, 1, accelerator="A100")) is None
    assert hardware.cannot_run(Needs("gpu", 2, 1)) == "has only MIG slices, and 2 whole GPUs are needed"
