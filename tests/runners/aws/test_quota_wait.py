import threading

import pytest

from dlmatrix.runners.aws.quota_wait import NoCapacity, OverQuota, QuotaWaiter
from dlmatrix.runners.support.cancellation import NEVER, CancelToken
from dlmatrix.runners.support.errors import Cancelled


def retry(waiter, *outcomes, meanwhile=lambda: None, cancel=NEVER):
    """Retries an attempt that has these outcomes in turn, and during which `meanwhile` happens."""
    remaining = list(outcomes)

    def attempt():
        meanwhile()
        if isinstance(outcome := remaining.pop(0), Exception):
            raise outcome
        return outcome

    return waiter.retry(attempt, lambda line: None, cancel)


def test_a_quota_that_we_do_not_fill_is_final():
    with pytest.raises(OverQuota):
        retry(QuotaWaiter(), OverQuota(), "host")


def test_a_lack_of_capacity_is_not_waited_out():
    waiter = QuotaWaiter()
    waiter.holding("other")
    with pytest.raises(NoCapacity):
        retry(waiter, NoCapacity(), "host")


def test_it_waits_until_one_of_our_hosts_ends():
    waiter = QuotaWaiter()
    waiter.holding("other")
    later = threading.Timer(0.05, lambda: waiter.holding_none("other", had_hosts=True))

    assert retry(waiter, OverQuota(), "host", meanwhile=lambda: later.ident or later.start()) == "host"


def test_a_host_that_ends_during_the_attempt_is_not_missed():
    waiter = QuotaWaiter()
    waiter.holding("other")

    assert retry(waiter, OverQuota(), "host", meanwhile=lambda: waiter.holding_none("other", had_hosts=True)) == "host"


def test_leases_that_were_all_refused_do_not_wait_for_one_another():
    waiter = QuotaWaiter()
    waiter.holding("other")
    later = threading.Timer(0.05, lambda: waiter.holding_none("other", had_hosts=False))
    with pytest.raises(OverQuota):
        retry(waiter, OverQuota(), "host", meanwhile=later.start)


def test_a_signal_ends_the_wait():
    waiter, cancel = QuotaWaiter(), CancelToken()
    waiter.holding("other")
    with pytest.raises(Cancelled):
        retry(waiter, OverQuota(), "host", meanwhile=cancel.set, cancel=cancel)
