import pytest

from dlmatrix.runners.runtimes.cuda_demand import waiver_warning
from dlmatrix.runners.support.errors import NoVerdict


def warning(demanded, offered):
    variables = ["PATH=/bin", f"NVIDIA_REQUIRE_CUDA=cuda>={demanded} brand=tesla,driver>=535,driver<536"]
    banner = f"| NVIDIA-SMI 595.58     Driver Version: 595.58     CUDA Version: {offered}     |"
    return waiver_warning("train:1", variables, "gpu-box", banner)


def test_a_minor_version_ahead_runs_with_a_warning():
    assert "demands CUDA 13.3, and the driver on gpu-box offers 13.2" in warning("13.3", "13.2")
    assert "NVIDIA_DISABLE_REQUIRE" in warning("12.10", "12.9")


@pytest.mark.parametrize(("demanded", "offered"), [("13.0", "12.9"), ("10.2", "10.1")])
def test_a_real_mismatch_is_named(demanded, offered):
    with pytest.raises(NoVerdict, match=f"demands CUDA {demanded}, .* offers {offered}. Update the driver"):
        warning(demanded, offered)


def test_a_demand_that_is_met_is_not_waived():
    assert warning("12.4", "13.2") is None
