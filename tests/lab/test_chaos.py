import pytest

from tests.lab.chaos import run_trial


@pytest.mark.parametrize("seed", range(6))
def test_chaos(lab, seed):
    assert run_trial(lab, seed).violations == []
