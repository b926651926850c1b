"""On a replica of AWS's image, every check that a CPU can run passes, or fails for a known fault of that image."""

import pytest

from tests.frameworks import replicas
from tests.frameworks.product import run_cell

pytestmark = pytest.mark.frameworks

TORCH = "health standalone mnist linear-regression dataloader torchvision torchaudio"
GLOO = "collectives ddp uneven-gather collect-states lightning mpi-launch multinode-mnist bandwidth multinode-bandwidth"
MPI = "collectives ddp"
TENSORFLOW = "health standalone mnist opencv"
DATA_SERVICE = "dataservice dataservice-distribute"

# The cell, the checks that pass, and those that fail for a known issue.
CELLS = [
    ("pytorch-1.13-cpu-single", f"{TORCH} torchdata dgl opencv", ""),
    ("pytorch-1.13-cpu-gloo", GLOO, ""),
    ("pytorch-1.13-cpu-mpi", "", MPI),
    ("pytorch-2.0-cpu-single", f"{TORCH} torchdata dgl attention bert-inductor", ""),
    ("pytorch-2.0-cpu-gloo", f"{GLOO} ddp-inductor", ""),
    ("pytorch-2.0-cpu-mpi", "", f"{MPI} ddp-inductor"),
    ("pytorch-2.6-cpu-single", f"{TORCH} torchdata opencv attention", "bert-inductor"),
    ("pytorch-2.6-cpu-gloo", f"{GLOO} ddp-inductor", ""),
    ("pytorch-2.6-cpu-mpi", "", f"{MPI} ddp-inductor"),
    ("pytorch-2.8-cpu-single", f"{TORCH} torchdata opencv attention bert-inductor", ""),
    ("pytorch-2.8-cpu-gloo", f"{GLOO} ddp-inductor", "fsdp"),
    ("pytorch-2.8-cpu-mpi", "", f"{MPI} ddp-inductor"),
    ("pytorch-2.13-cpu-single", f"{TORCH} opencv attention bert-inductor", ""),
    ("pytorch-2.13-cpu-gloo", f"{GLOO} fsdp ddp-inductor", ""),
    ("pytorch-2.13-cpu-mpi", "", f"{MPI} ddp-inductor"),
    ("tensorflow-2.3-cpu-single", f"{TENSORFLOW} tensorboard", "addons"),
    ("tensorflow-2.12-cpu-single", f"{TENSORFLOW} {DATA_SERVICE} tensorboard", "addons"),
    ("tensorflow-2.12-cpu-ring", "multiworker", ""),
    ("tensorflow-2.19-cpu-single", f"{TENSORFLOW} {DATA_SERVICE}", "tensorboard"),
    ("tensorflow-2.19-cpu-ring", "multiworker", ""),
    ("tensorflow-2.21-cpu-single", f"{TENSORFLOW} {DATA_SERVICE}", ""),
    ("tensorflow-2.21-cpu-ring", "multiworker", ""),
]


@pytest.mark.parametrize(("cell", "passing", "known_issues"), CELLS, ids=[cell for cell, *_ in CELLS])
def test_no_check_is_red_on_a_replica(cell, passing, known_issues, tmp_path):
    outcome = run_cell(tmp_path, cell, noxfile=replicas.write_noxfile(cell, tmp_path), kind="replica")

    expected = dict.fromkeys(passing.split(), "passed") | dict.fromkeys(known_issues.split(), "xfailed")
    assert outcome.statuses == expected, outcome.explain()
    assert outcome.exit_code == 0
