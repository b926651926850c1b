import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dlmatrix.runners.aws.budget import Budget, OverBudget


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


STEPS = st.lists(st.tuples(st.sampled_from("abcd"), st.integers(0, 60), st.booleans()), max_size=12)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)
@given(STEPS)
def test_a_reservation_is_granted_exactly_when_it_fits(steps):
    command, held = uuid4().hex, {}
    for lease, amount, is_settlement in steps:
        budget = Budget(command, 100)  # as another process of the command would open it
        if is_settlement:
            held[lease] = min(amount, held.get(lease, 0))
            budget.settle(lease, held[lease])
        elif sum((held | {lease: amount}).values()) <= 100:
            budget.reserve(lease, amount)
            held[lease] = amount
        else:
            with pytest.raises(OverBudget):
                budget.reserve(lease, amount)


def test_racing_leases_never_pass_the_cap():
    def reserve(number):
        with suppress(OverBudget):
            Budget("command", 10).reserve(f"lease-{number}", 3)
            return 3
        return 0

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(reserve, range(16))) == 9


def test_the_refusal_names_a_cap_that_would_do():
    Budget("command", 1).reserve("first", 0.701)
    with pytest.raises(OverBudget) as refusal:
        Budget("command", 1).reserve("second", 0.701)

    enough = re.search(r"--max-cost (\S+) would allow it", str(refusal.value))[1]
    assert enough == "1.41"
    Budget("command", float(enough)).reserve("second", 0.701)


def test_each_command_has_its_own_cap():
    Budget("one", 1).reserve("lease", 1)
    Budget("other", 1).reserve("another lease", 1)
    with pytest.raises(OverBudget):
        Budget("other", 1).reserve("a third", 0.01)
