import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from dlmatrix.runners.cluster.job import JobState, Stage
from dlmatrix.runners.cluster.queue import NotStarted
from dlmatrix.runners.cluster.scheduler import QueueFull, Unreachable
from dlmatrix.runners.support.cancellation import NEVER, CancelToken
from dlmatrix.runners.support.errors import Cancelled, NoVerdict
from tests.lab.shell import wait_for
from tests.runners.cluster.schedulers import RUNNING, InMemory, described, quick_queue


def run(queue, job, cancel=NEVER):
    with queue.running(job, cancel) as state:
        return state


@pytest.mark.parametrize("seed", range(12))
def test_whatever_fails_no_job_is_left_and_the_limit_holds(seed):
    chance, cancel = random.Random(seed), CancelToken()

    def faults(request, is_done):
        if seed % 2 and chance.random() < 0.01:
            cancel.set()
        if chance.random() < 0.2:
            raise Unreachable("No answer.")
        if (request, is_done) == ("submit", False) and chance.random() < 0.2:
            raise chance.choice([QueueFull("Too many."), NoVerdict("Refused.")])

    scheduler = InMemory(faults=faults)
    queue = quick_queue(scheduler, most_nodes=4)
    jobs = [described(number, nodes=chance.randint(1, 3)) for number in range(20)]

    def work(job):
        with suppress(Cancelled, NoVerdict):
            return run(queue, job, cancel)

    with ThreadPoolExecutor(len(jobs)) as pool:
        outcomes = list(pool.map(work, jobs))
    assert not queue.still_there(job.name for job in jobs)
    assert not scheduler.jobs
    assert scheduler.most_nodes <= 4
    assert cancel.is_set or RUNNING in outcomes


def test_each_poll_covers_every_job_and_their_reason_is_said_once():
    scheduler, said, cancel = InMemory(JobState(Stage.QUEUED, "Busy.")), [], CancelToken()
    covered, poll = [], scheduler.poll
    scheduler.poll = lambda jobs: covered.append(len(jobs)) or poll(jobs)
    queue = quick_queue(scheduler, said=said)
    with ThreadPoolExecutor(100) as pool:
        for number in range(100):
            pool.submit(run, queue, described(number), cancel)
        wait_for(lambda: covered[-3:] == [100] * 3)
        cancel.set()
    [line] = said
    assert line.endswith("waiting on Memory: Busy.")


@pytest.mark.parametrize(
    ("state", "timing", "message"),
    [
        (JobState(Stage.QUEUED, "Too large.", patience=0.02), {}, "Memory cannot start the job: Too large."),
        (JobState(Stage.STARTING, "No image.", patience=0), {}, "Memory cannot start the job: No image."),
        (JobState(Stage.QUEUED, "Busy."), {"queue_timeout": 0.02}, "at --queue-timeout: Busy. Raise that"),
        (JobState(Stage.ENDED, "Evicted."), {}, "before its check began: Evicted."),
    ],
)
def test_a_job_that_will_not_start_is_given_up_and_cancelled(state, timing, message):
    scheduler = InMemory(state)
    queue = quick_queue(scheduler, **timing)
    with pytest.raises(NoVerdict, match=message) as raised:
        run(queue, described())
    assert isinstance(raised.value, NotStarted) == (not timing)
    assert not queue.still_there([described().name])
    assert not scheduler.jobs


def test_a_scheduler_that_stays_silent_is_given_up_and_the_job_is_named_as_left():
    def faults(request, is_done):
        if request != "submit":
            raise Unreachable("Connection refused.")

    queue = quick_queue(InMemory(faults=faults), outage=0.05, teardown=0.05)
    with pytest.raises(NoVerdict, match=r"stopped answering\. Connection refused"):
        run(queue, described())
    assert queue.still_there([described().name]) == [described().name]
    queue.close()


def test_a_job_larger_than_the_limit_runs_by_itself():
    assert run(quick_queue(InMemory(), most_nodes=1), described(nodes=2)) == RUNNING


def test_a_running_job_is_renewed_and_keeps_the_first_word_of_its_end():
    scheduler, job = InMemory(), described()
    queue = quick_queue(scheduler)
    with queue.running(job, NEVER):
        wait_for(lambda: scheduler.renewed.count(job.name) >= 2)
        scheduler.jobs[job.name] = JobState(Stage.ENDED, "Evicted.")
        assert queue.fresh_state(job.name, NEVER).reason == "Evicted."
        del scheduler.jobs[job.name]
        polls = scheduler.polls
        wait_for(lambda: scheduler.polls > polls + 2)
        assert queue.fresh_state(job.name, NEVER).reason == "Evicted."


def test_a_poll_from_before_a_job_was_made_does_not_end_it():
    lost, polled = threading.Event(), threading.Event()

    def faults(request, is_done):
        if request == "poll":
            polled.set()
        elif request == "submit" and not is_done:
            if not lost.is_set():
                lost.set()
                raise Unreachable("No answer.")
            polled.wait()

    assert run(quick_queue(InMemory(faults=faults)), described()) == RUNNING
