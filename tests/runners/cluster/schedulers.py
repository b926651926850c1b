"""A scheduler in memory, whose nodes are this machine."""

import threading

from dlmatrix.matrix.planning.request import Request
from dlmatrix.runners.cluster.job import JobDescription, JobState, Node, Stage
from dlmatrix.runners.cluster.names import job_name
from dlmatrix.runners.cluster.queue import JobQueue, Timing
from dlmatrix.runners.cluster.scheduler import FoundJob, Scheduler
from dlmatrix.runners.hosts.local import LocalHost

RUNNING = JobState(Stage.RUNNING, nodes=(Node("node", "handle"),))


def described(number=1, nodes=1, **fields):
    request = fields.pop("request", Request(nodes, 1, 4))
    return JobDescription(job_name("nightly", "0123456789", number), "a check", request, 600, **fields)


class InMemory(Scheduler):
    """`faults` is called before and after each request is carried out, and may raise. A cancelled job lingers."""

    name, place, hardware_advice = "Memory", "this process", ""

    def __init__(self, first_state=RUNNING, faults=lambda request, is_done: None):
        self.gateway = LocalHost()
        self.first_state, self.faults = first_state, faults
        self.jobs, self.sizes, self.ending = {}, {}, set()
        self.polls = self.most_nodes = 0
        self.renewed = []
        self.transport = "{script}"
        self._lock = threading.Lock()

    def submit(self, job, cancel):
        cancel.check()
        self.faults("submit", False)
        with self._lock:
            self.jobs.setdefault(job.name, self.first_state)
            self.sizes[job.name] = job.request.nodes
            self.most_nodes = max(self.most_nodes, sum(self.sizes[name] for name in self.jobs))
        self.faults("submit", True)

    def poll(self, jobs):
        self.faults("poll", False)
        with self._lock:
            self.polls += 1
            states = {job.name: self.jobs.get(job.name, JobState(Stage.GONE, "Gone.")) for job in jobs}
            while self.ending:
                self.jobs.pop(self.ending.pop(), None)
        return states

    def cancel(self, names):
        self.faults("cancel", False)
        with self._lock:
            self.ending.update(names)
        self.faults("cancel", True)

    def renew(self, nodes):
        self.renewed += nodes

    def script_on(self, job, node, script, *, terminal=False):
        return self.transport.replace("{script}", script)

    def node_folder(self, job):
        raise NotImplementedError

    def explain_end(self, job, state):
        return state

    def find_jobs(self):
        return [FoundJob(name, "nightly") for name in self.jobs]


def quick_queue(scheduler, most_nodes=500, said=None, **timing):
    quick = {"queue_timeout": 60, "poll": 0.005, "resubmission": 0.005, "quiet_wait": 0, "renewal": 0.05}
    return JobQueue(scheduler, most_nodes, Timing(**quick | timing), ([] if said is None else said).append)
