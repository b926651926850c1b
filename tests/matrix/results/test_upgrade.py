"""The text that the first release stored, read as the fields that later ones have."""

import json

import pytest

from dlmatrix.matrix.results.result import Failure, RanOn
from dlmatrix.matrix.results.serialize import loads

HOSTS = [
    {"name": "i-1", "hardware": "", "instance_type": "g4dn.xlarge"},
    {"name": "i-2", "hardware": "", "instance_type": "c5.large"},
    {"name": "this machine", "hardware": ""},
]


def opened(processor="gpu", tested=None, **check):
    stored = {"format": 1, "run_id": "r", "cell": f"toy-1.0-{processor}-single", "started": "2026-01-01T00:01:00Z"}
    checks = [{"name": "a", "status": "failed", **check}]
    return loads(json.dumps(stored | {"checks": checks, "hosts": HOSTS, "driver": "550", "tested": tested or {}}))


@pytest.mark.parametrize(
    ("processor", "hardware", "ran_on"),
    [
        ("gpu", "g4dn.xlarge (1 x T4)", RanOn("gpu", "T4", 1, driver="550", hosts=("i-1",))),
        ("gpu", "2 hosts: g4dn.xlarge (1 x T4)", RanOn("gpu", "T4", 1, driver="550", hosts=("i-1",))),
        ("gpu", "SageMaker in us-west-2: 2 x ml.p3.8xlarge (4 x V100)", RanOn("gpu", "V100", 4, driver="550")),
        ("gpu", "box (2 x RTX 4090 (D)), 2 nodes side by side", RanOn("gpu", "RTX 4090 (D)", 2, driver="550")),
        ("gpu", "box (2 x GPU)", RanOn("gpu", None, 2, driver="550")),
        ("cpu", "this machine (2 x T4)", RanOn("cpu", hosts=("this machine",))),
        ("cpu", "c5.large (2 cores, x86_64)", RanOn("cpu", architecture="x86_64", hosts=("i-2",))),
    ],
)
def test_hardware(processor, hardware, ran_on):
    assert opened(processor, hardware=hardware).checks[0].ran_on == ran_on


@pytest.mark.parametrize(
    ("reason", "failure"),
    [
        ("exited with code 2", Failure("exit", 2)),
        ("exited with code 1: KeyError: 'x'", Failure("exit", 1, "KeyError: 'x'")),
        ("exited with code 139 (SIGSEGV): ImportError: long before", Failure("signal", 139)),
        ("timed out after 5 s", Failure("timeout")),
        ("ran out of memory. Raise the check's memory_gib.", Failure("memory")),
        ("was killed (exit code 137), most often for want of memory.", Failure("memory", 137)),
        ("ran out of disk space, or of shared memory.", Failure("disk")),
        ("the job failed: AlgorithmError", None),
    ],
)
def test_failures(reason, failure):
    assert opened(reason=reason).checks[0].failure == failure


def test_pytests_last_line_is_not_taken_for_an_error():
    result = opened(reason="exited with code 1: FAILED test_a - Key...", cases=[{"name": "a", "status": "failed"}])
    assert result.checks[0].failure == Failure("cases", 1)


def test_what_was_added():
    tested = opened(tested={"added": ["mylib[test] (97c539f9a306461b)", "six (>=1.16)"]}).tested
    assert tested.added_from == ("mylib[test]", "six (>=1.16)")


@pytest.mark.parametrize(("finished", "by"), [("00:00:59", "plan"), ("00:01:01", "probe")])
def test_skips(finished, by):
    assert opened(status="skipped", finished=f"2026-01-01T{finished}Z").checks[0].skipped_by == by


def test_a_field_that_is_there_is_believed_over_the_text():
    stored = {"hardware": "box (1 x T4)", "ran_on": {"kind": "gpu", "model": "L4"}}
    [check] = opened(reason="timed out after 5 s", failure={"kind": "exit"}, **stored).checks
    assert (check.ran_on.model, check.failure.kind) == ("L4", "exit")
