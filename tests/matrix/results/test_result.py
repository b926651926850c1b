import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlmatrix.matrix.results.result import CellResult, CheckResult
from dlmatrix.matrix.results.serialize import UnreadableResult, dumps, loads
from tests.matrix.samples import STORED, result_file

PRECEDENCE = ["failed", "error", "xfailed", "flaky", "xpassed", "passed", "skipped"]
checks = st.lists(st.builds(CheckResult, st.text(), st.sampled_from(STORED), st.none() | st.text()), min_size=1)


@given(checks)
def test_a_result_takes_its_worst_status_and_survives_a_round_trip(checks):
    result = CellResult("run", "toy-1.0-cpu-single", tuple(checks))
    stored = json.loads(dumps(result))

    assert stored["status"] == min((check.status.value for check in checks), key=PRECEDENCE.index)
    assert loads(json.dumps(stored | {"from_the_future": 1})) == result


def test_a_stored_result_can_never_say_not_run():
    with pytest.raises(ValueError, match="cannot hold the status"):
        dumps(result_file(a="not run").result)
    with pytest.raises(UnreadableResult, match="damaged"):
        loads(dumps(result_file(a="passed").result).replace('"passed"', '"not run"'))


def test_the_cell_is_stored_as_fields_which_must_agree_with_its_name():
    stored = json.loads(dumps(result_file(a="passed", cell="my_toy-2.10-gpu-nccl").result))
    parts = {"framework": "my_toy", "version": "2.10", "processor": "gpu", "backend": "nccl"}
    assert stored["cell_parts"].items() >= parts.items()
    with pytest.raises(UnreadableResult, match="damaged"):
        loads(json.dumps(stored | {"cell": "my_toy-2.11-gpu-nccl"}))
