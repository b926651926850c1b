"""Which of a host's libraries a cell's own wheels see, and which drivers can run them."""

from pathlib import Path

import pytest

from container_tests.harness.driver import cuda_among, why_too_old
from container_tests.harness.library_path import own_libraries, without

HIDDEN = ["libcudnn.so.9", "libcudnn.so.9.20.0", "libcudnn_engines_tensor_ir.so.9", "libcudart.so.13", "libnccl.so.2"]
# The host's MPI may be linked against another major version, and a package on top may need what no wheel brings.
KEPT = ["libcudart.so.12", "libcufft.so.12", "libcuda.so.1", "libnccl-net.so", "libfabric.so.1", "libmpi.so.40"]


def make_files(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def test_only_other_copies_of_the_wheels_libraries_are_hidden(tmp_path, monkeypatch):
    in_wheels = ["nvidia/cudnn/lib/libcudnn.so.9", "nvidia/cu13/lib/libcudart.so.13", "nvidia/nccl/lib/libnccl.so.2"]
    monkeypatch.setattr("sys.path", [str(make_files(tmp_path / "site", in_wheels))])
    host = make_files(tmp_path / "host", HIDDEN + KEPT)
    (host / "libcudnn.so").symlink_to("libcudnn.so.9")
    shown = Path(without(own_libraries(), str(host), tmp_path / "links"))

    assert {file.name: file.resolve() for file in shown.iterdir()} == {name: host.resolve() / name for name in KEPT}
    for harmless in (str(shown), "", "relative", str(tmp_path / "absent")):
        assert without(own_libraries(), harmless, tmp_path / "unused") == harmless


def test_wheels_that_bring_no_cuda_keep_the_hosts(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [str(make_files(tmp_path / "site", ["torch/lib/libtorch.so"]))])
    host = str(make_files(tmp_path / "host", HIDDEN))

    assert without(own_libraries(), host, tmp_path / "links") == host


@pytest.mark.parametrize(
    ("offered", "packages", "is_refused"),
    [
        ("12.9", {"nvidia-cuda-runtime": "13.0.96"}, True),
        ("9.2", {"nvidia-cuda-runtime-cu11": "11.7.99"}, True),
        ("13.0", {"nvidia-cuda-runtime": "13.2.51"}, False),
        ("13.0", {"nvidia-cuda-runtime-cu11": "11.7.99"}, False),
        ("12.4", {"nvidia-cuda-runtime": "13.0.96", "nvidia-cuda-runtime-cu12": "12.8.90"}, False),
        ("12.4", {"numpy": "2.0.0"}, False),
        (None, {"nvidia-cuda-runtime": "13.0.96"}, False),
    ],
)
def test_only_a_driver_of_an_earlier_major_version_is_too_old(offered, packages, is_refused):
    assert bool(why_too_old(offered, cuda_among(packages))) == is_refused
